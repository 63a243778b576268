import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import JsonValue

from tests.structured.models import TYPES, Address, People, Person
from tests.structured.test_streams import cut, items_of, snapshots_of
from tramai_structured import ParseError, parse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

SYNTAX = [
    *"{}[]\"'\\,:#\n “”",
    "//",
    "/*",
    "*/",
    "```",
    "<think>",
    "</think>",
    "null",
    "1",
    "\\u",
    '"name"',
    '"age"',
]
texts = st.text(max_size=8) | st.lists(st.sampled_from(SYNTAX), max_size=6).map("".join)
persons = st.builds(
    Person,
    name=texts,
    age=st.integers(),
    tags=st.lists(texts, max_size=3),
    address=st.none() | st.builds(Address, street=texts, city=texts),
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
trees = st.recursive(
    scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(texts, x, max_size=3), max_leaves=8
)
answers = st.one_of(
    persons.map(lambda person: (Person, person, person.model_dump())),
    st.lists(persons, max_size=3).map(lambda people: (People, people, [p.model_dump() for p in people])),
    st.dictionaries(texts, trees, max_size=3).map(lambda data: (dict[str, JsonValue], data, data)),
)
writers = st.sampled_from([json.dumps, repr, lambda data: json.dumps(data, indent=2, ensure_ascii=False)])
openings = st.sampled_from(["", "Here's {it} [1]:\n", "```json\n", '<think>{"name": "x", "age": 1}</think>'])
closings = st.sampled_from(["", "\n```", "\nThat's all, see [2]."])


@seeded
@given(answers, writers, openings, closings)
def test_any_value_reads_back_however_it_is_dressed(answer, write, opening, closing):
    tp, value, data = answer
    assert parse(opening + write(data) + closing, tp) == value


@settings(seeded, max_examples=60)
@given(answers, writers, openings)
def test_no_cut_off_prefix_gives_a_value(answer, write, opening):
    tp, _, data = answer
    text = write(data)
    for end in range(len(text)):
        with pytest.raises(ParseError):
            parse(opening + text[:end], tp)


@seeded
@given(st.lists(persons, min_size=1, max_size=3), writers, st.integers(1, 9))
def test_streams_give_the_whole_value_wherever_they_are_cut(people, write, size):
    data = [person.model_dump() for person in people]
    pieces = cut(write(data), size)
    assert items_of(People, pieces) == people
    assert snapshots_of(People, pieces)[-1] == data


@seeded
@given(st.lists(st.sampled_from(SYNTAX), max_size=25).map("".join))
def test_noise_raises_nothing_but_parse_errors_and_streams_alike(text):
    for tp in TYPES.values():
        with contextlib.suppress(ParseError):
            parse(text, tp)
        assert snapshots_of(tp, text)[-1:] == snapshots_of(tp, [text])[-1:]
    assert items_of(list[str], text) == items_of(list[str], [text])
