import argparse
import dataclasses
import enum
from typing import Protocol, TypedDict, Unpack

import pytest

from tests.promises.snapshot import breaks, load, refresh
from tests.promises.surface import describe, describe_command, read_surface


def test_nothing_public_is_removed_or_changed_incompatibly():
    problems = breaks(load(), read_surface())
    assert not problems, "\n".join(["These changes break users. Keep the old form working.", *problems])


def test_additions_are_in_the_snapshot():
    old, new = load(), read_surface()
    added = [
        f"{name}: {fact}"
        for name, fact in new.items()
        if name not in old or (fact != old[name] and not breaks({name: old[name]}, new))
    ]
    advice = "If these are to be public for good, run `scripts/promises surface`. If not, make them private."
    assert not added, "\n".join([advice, *added])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def(a)", "def(a, b=1, *, c=2)"),
        ("def(a)", "def(a=1)"),
        ("def(a, /)", "def(renamed, /)"),
        ("def(a, /)", "def(a)"),
        ("def(*, a, b=1)", "def(*, b=1, a)"),
        ("def(*, a)", "def(a)"),
        ("def(*args)", "def(*others, a=1, **more)"),
        ("read-only", "attribute"),
    ],
)
def test_compatible_changes_pass(old, new):
    assert breaks({"f": old}, {"f": new, "g": "def()"}) == []


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("def(a, b=1)", "def(a)", "b was removed"),
        ("def(a, b, /)", "def(a, /)", "b was removed"),
        ("def(a)", "def(b)", "a was removed"),
        ("def(*, a=1)", "def(**options)", "a was removed"),
        ("def(a, b)", "def(b, a)", "a lost its position"),
        ("def(a, b, /)", "def(b, a, /)", "a lost its position"),
        ("def(a=1)", "def(b=2, a=1)", "a lost its position"),
        ("def(a)", "def(*, a)", "a lost its position"),
        ("def(a)", "def(a, /)", "a can no longer be given by keyword"),
        ("def(a=1)", "def(a=2)", "the default of a was 1, and is 2"),
        ("def(a=None)", "def(a)", "the default of a was None, and is gone"),
        ("def()", "def(*, a)", "a is new and required"),
        ("def(**more)", "def()", "**more was removed"),
        ("def(*args)", "def(a=1, *args)", "a takes a value from *args"),
        ("def()", "async def()", "was `def()`"),
        ("async def()", "def()", "was `async def()`"),
        ("static def()", "def()", "was `static def()`"),
        ("def()", "attribute", "was `def()`"),
        ("attribute", "read-only", "was `attribute`"),
        ("hook def(a, /)", "hook def(a, /, b=1)", "was `hook"),
        ("protocol of get", "protocol of get, put", "was `protocol"),
        ("3", "4", "was `3`"),
    ],
)
def test_incompatible_changes_are_named(old, new, problem):
    assert breaks({"f": old}, {"f": new})[0].startswith(f"f: {problem}")


def test_a_refresh_takes_additions_and_refuses_a_removal_unless_forced(tmp_path):
    path, both = tmp_path / "surface.txt", {"f": "def(a=': ')", "g": "value"}
    refresh({"g": "value"}, path)
    refresh(both, path)
    with pytest.raises(SystemExit, match="f: removed"):
        refresh({"g": "value"}, path)
    assert load(path) == both
    refresh({"g": "value"}, path, force=True)
    assert load(path) == {"g": "value"}


class Options(TypedDict, total=False):
    timeout: float


@dataclasses.dataclass(frozen=True)
class Policy:
    tries: int = 1
    wait: int = 0


class Mood(enum.Enum):
    GLAD = "glad"


class Hook(Protocol):
    def get(self, key, /): ...


class OddError(KeyError):
    def __init__(self, code):
        self.code, self._hidden = code, None

    @property
    def text(self): ...

    @classmethod
    def of(cls, policy=Policy(wait=2)): ...

    async def send(self, to, /, **options: Unpack[Options]): ...


def test_each_kind_of_member_is_read():
    facts = describe("P", Policy) | describe("M", Mood) | describe("H", Hook) | describe("E", OddError)
    assert facts == {
        "P": "class",
        "P()": "def(tries=1, wait=0)",
        "P.tries": "read-only",
        "P.wait": "read-only",
        "M": "enum",
        "M.GLAD": "'glad'",
        "H": "protocol of get",
        "H.get": "hook def(key, /)",
        "E": "class",
        "E()": "def(code)",
        "E < KeyError": "base",
        "E < LookupError": "base",
        "E < Exception": "base",
        "E.code": "attribute",
        "E.text": "read-only",
        "E.of": "static def(policy=Policy(wait=2))",
        "E.send": "async def(to, /, *, timeout=...)",
    }


def test_a_command_is_read_with_its_flags_and_choices():
    parser = argparse.ArgumentParser()
    run = parser.add_subparsers().add_parser("run")
    run.add_argument("flow")
    run.add_argument("--level", choices=["low"], default="low")
    run.add_argument("--sure", action="store_true", required=True)
    assert describe_command("x", parser) == {
        "x": "def()",
        "x run": "def(flow, /, *, sure)",
        "x run --level": "option, default 'low'",
        "x run --level low": "choice",
        "x run --sure": "flag",
    }
