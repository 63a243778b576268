"""The model-labelled replies of cases.jsonl, as they are and with further faults laid over them."""

import json
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

from tests.structured.models import TYPES
from tramai_structured import ParseError, parse

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]
DRESSES = {
    "plain": "%s",
    "spaced": "\ufeff\r\n  %s",
    "after reasoning": '<think>Is it {"name": "X", "age": 1}, ["x"] or 7? "[{</think>\n%s',
    "after headless reasoning": 'Perhaps {"theme": "x"} or [\n</think>\n\n%s',
    "after an introduction": "Here's the result you asked for:\n\n%s",
    "fenced": "Sure!\n```json\n%s\n```\nHope that helps.",
}


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_reply_is_read_as_labelled(case, dress):
    reply = DRESSES[dress] % case["reply"]
    if case.get("reject"):
        with pytest.raises(ParseError):
            parse(reply, TYPES[case["type"]])
    else:
        assert to_jsonable_python(parse(reply, TYPES[case["type"]])) == case["expect"]
