import csv
import json
import random

import pytest

from tests.support.desk import answering, desk_on
from tramai import Case, ConfigurationError
from tramai.quality import evaluate, load_cases

CLEAN = 'text,expected\n"Lost, or ""stolen""",card\n"Two\nlines; é",loan\n'
CASES = [Case({"text": 'Lost, or "stolen"'}, "card"), Case({"text": "Two\nlines; é"}, "loan")]
OBJECTS = [{"text": each.arguments["text"], "expected": each.expected} for each in CASES]


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases(tmp_path / name, **options)

    return load


def delimited(mark):
    return CLEAN.replace(",expected", f"{mark}expected").replace('",', f'"{mark}')


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        delimited(";"),
        delimited(", "),
        "sep=;\n" + delimited(";"),
        delimited("\t").encode("utf-16"),
        CLEAN.replace("text,expected", " Text , EXPECTED "),
        "Tickets of May\n\n" + CLEAN.replace("card\n", "card\n,\n\n") + " , \n",
        CLEAN.replace("expected", "expected,,").replace("card", " card ,,"),
        CLEAN + "text,expected\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_cases(load, content):
    assert load(content) == CASES


@pytest.mark.parametrize(
    "content", [json.dumps(OBJECTS, indent=2), "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS))]
)
def test_json_is_a_list_or_lines(load, content):
    assert load(content, "cases.jsonl") == CASES


def test_any_text_survives_a_table(tmp_path):
    rolls = random.Random(0)
    for delimiter in ",;\t" * 20:
        texts = ["x" + "".join(rolls.choices(',;\t"\n =é', k=rolls.randrange(9))) for _ in range(5)]
        with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [("text", "expected"), *((t, "y") for t in texts)]
            )
        assert [each.arguments["text"] for each in load_cases(tmp_path / "a.csv")] == texts


def test_a_cell_may_hold_a_whole_document(load):
    assert len(load(f"text,expected\n{'x' * 300_000},card")[0].arguments["text"]) == 300_000


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("text,Text,expected\na,b,c", "a.csv", "line 1: The header has 'text' twice"),
        ("text,expected\nok,card\nLost, stolen,card", "a.csv", "line 3: It has 3 cells"),
        ('text,expected\n"open,card\nnext,loan', "a.csv", "line 2: A quotation mark"),
        ("text,expectd\na,b", "a.csv", "no column 'expected'. Did you mean 'expectd'"),
        ("text,expected\né,b".encode("cp1252"), "a.csv", "not UTF-8"),
        ("text,expected\n", "a.csv", "has no cases"),
        ("", "a.csv", "is empty"),
        ('{"text": "a", "expected": 1}\n{"text": "b"', "a.jsonl", "line 2: It is not valid JSON"),
        ('{"text": "a", "expected": 1}\n{"text": "b"}', "a.jsonl", "line 2: It has no 'expected'"),
        ('[{"text": "a", "expected": 1},', "a.json", "cut off"),
        ('{"text": "a", "expected": 1, "expected": 2}', "a.json", "gives 'expected' twice"),
        ("[" * 100_000, "a.json", "nested too deeply"),
    ],
    ids=range(12),
)
def test_an_unclear_file_is_refused_with_the_cause(load, content, name, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load(content, name)


def test_cells_are_read_as_the_methods_types(load):
    cases = load(
        'Id;Body;PAGES;Total;Due;Kind;Lines\n7;a;2;12,50;2024-01-31;WORK;"[{""name"": ""x""}]"\n'
        "8;b;;3;;goods;[]",
        expected=["total", "due", "kind", "lines"],
        columns={"text": "body"},
        by_model=True,
    )
    first = {"total": 12.5, "due": "2024-01-31", "kind": "work", "lines": [{"name": "X", "price": 1}]}
    desk = desk_on(answering({"a\n\npages:\n2": first, "b\n\npages:\nnull": {"total": 3, "note": "free"}}))
    result = evaluate(desk.extract, cases)
    assert result.score.value == 1
    assert "measures agreement" in str(result)


def test_bad_rows_are_listed_by_line_before_any_call(load):
    rows = [
        '"two\nlines",1,1,',
        ",1,1,",
        "a,1.000,1,",
        'a,1,"1,234",',
        "a,1,1,01/02/2024",
        "a,1,1,45123",
        "a,1,,",
    ]
    cases = load("text,pages,total,due\n" + "\n".join(rows), expected=["total", "due"])
    provider = answering({})
    with pytest.raises(ConfigurationError) as caught:
        evaluate(desk_on(provider).extract, cases)
    assert [line[4:].split(" ")[1:3] for line in str(caught.value).splitlines()[1:]] == [
        ["4:", "text"],
        ["5:", "pages"],
        ["6:", "expected.total"],
        ["7:", "expected.due"],
        ["8:", "expected.due"],
        ["9:", "expected.total"],
    ]
    assert not provider.requests


def test_a_point_beside_decimal_commas_is_not_guessed_at(load):
    cases = load("text;total\na;12,50\nb;1.250", expected=["total"])
    with pytest.raises(ConfigurationError, match=r"line 3: expected\.total must be a number"):
        evaluate(desk_on(answering({})).extract, cases)
