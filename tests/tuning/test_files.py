"""Saving and loading a tuning, and the format's fixture."""

import json
import shutil

import pytest

from tests.support.programs import ROOT
from tests.support.tuning import Desk, World, cases
from tramai import StoreError
from tramai.quality import Tuning

FIXTURE = ROOT / "tests/promises/formats/tuning.v1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_first_format_still_answers_and_is_written_again_unchanged(tmp_path):
    tuning, world = Tuning.load(FIXTURE), World()
    with world.engine(tuning) as engine:
        desk = engine.create(Desk)
        assert [desk.classify(text).value for text in ("bug again", "sale again", "weather")] == [
            "bug",
            "sale",
            "legal",
        ]
    assert sum(each.role == "assistant" for each in world.model.requests[0].messages) == 8
    assert "on 120 cases" in str(tuning)
    tuning.save(tmp_path)
    assert contents(tmp_path) == contents(FIXTURE)


def test_the_same_cases_give_the_same_files_and_saving_replaces_only_the_tuning(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "a")
    (tmp_path / "a/notes.txt").write_text("mine")
    for name in "ab":
        (tuning := World().tune(cases(90))).save(tmp_path / name)
    assert contents(tmp_path / "a") == {**contents(tmp_path / "b"), "notes.txt": b"mine"}
    assert str(Tuning.load(tmp_path / "a")) == str(tuning)


def edited(change):
    def edit(folder):
        data = json.loads((folder / "tuning.json").read_text())
        change(data)
        (folder / "tuning.json").write_text(json.dumps(data))

    return edit


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda folder: (folder / "tuning.json").write_text("[" * 100_000),
        lambda folder: (folder / "tuning.json").write_text("null"),
        lambda folder: next(folder.glob("*.npz")).unlink(),
        lambda folder: next(folder.glob("*.npz")).write_bytes(b"PK"),
        edited(lambda data: data.pop("terms")),
        edited(lambda data: data["cases"].pop()),
        edited(lambda data: data["cases"].reverse()),
        edited(lambda data: data["cases"][0].update(expected="bug")),
        edited(lambda data: data["classifier"].update(least_margin=0)),
        edited(lambda data: data.update(weights_sha256="../x")),
    ],
)
def test_a_damaged_or_edited_one_is_a_store_error(tmp_path, damage):
    damage(folder := shutil.copytree(FIXTURE, tmp_path / "tuning"))
    with pytest.raises(StoreError, match=r"damaged|no tuning"):
        Tuning.load(folder)


def test_other_line_ends_a_byte_order_mark_and_another_layout_do_no_harm(tmp_path):
    edited(lambda data: None)(folder := shutil.copytree(FIXTURE, tmp_path / "tuning"))
    document = folder / "tuning.json"
    document.write_text(document.read_text().replace(", ", ",\r\n", 1), encoding="utf-8-sig")
    assert str(Tuning.load(folder)) == str(Tuning.load(FIXTURE))


def test_a_newer_one_is_refused_untouched(tmp_path):
    edited(lambda data: data.update(version=2))(folder := shutil.copytree(FIXTURE, tmp_path / "tuning"))
    before = contents(folder)
    for use in (Tuning.load, Tuning.load(FIXTURE).save):
        with pytest.raises(StoreError, match="Upgrade"):
            use(folder)
    assert contents(folder) == before
