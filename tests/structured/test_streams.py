import copy
import json

import pytest

from tests.structured.models import TYPES, People, Person, Words
from tests.structured.test_cases import CASES
from tests.structured.test_replies import ADA, BO, READABLE, UNREADABLE, A, B
from tramai_structured import ParseError
from tramai_structured.cache import reader_for
from tramai_structured.strict import strict_form

REPLIES = [(TYPES[case["type"]], case["reply"]) for case in CASES]
REPLIES += [(tp, reply) for tp, reply, _ in READABLE + UNREADABLE if len(reply) < 500]


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def items_of(tp, pieces, form=None):
    stream, items = reader_for(tp).items(form), []
    try:
        for piece in [*pieces, ""]:
            items += stream.feed(piece)
    except ParseError as error:
        items.append(str(error))
    return items


def snapshots_of(tp, pieces, form=None):
    stream = reader_for(tp).partials(form)
    return [stream.snapshot() for piece in pieces if stream.feed(piece)]


def test_an_item_is_handed_over_as_soon_as_it_is_whole():
    stream = reader_for(People).items()
    assert stream.feed("Sure:\n```json\n[" + A[:-1]) == []
    assert stream.feed("}") == [ADA]
    assert stream.feed(f", {B}]") == [BO]
    assert items_of(list[int], "[12, 34, 5") == [12, 34]


def test_an_invalid_item_raises_after_the_items_before_it():
    stream = reader_for(People).items()
    assert stream.feed(f'[{A}, {{"name": "Bo"}}, {B}]') == [ADA]
    with pytest.raises(ParseError, match=r"\[1\]\.age: Field required"):
        stream.feed("")


@pytest.mark.parametrize(
    ("tp", "reply"),
    [
        (People, f"<think>\n```json\n[{A}]\n```"),
        (People, f"Perhaps [{A}]</think>"),
        (People, '[{"name": "Ada", "age": 30, "age": 31}]'),
        (list[int], "[1] says"),
        (list[int], "As [1, 2] say"),
        (Words, '{"required": ["a", "b"], "type": "object"}'),
        (Words, '["a" b", '),
    ],
)
def test_no_item_comes_from_what_may_not_be_the_answer(tp, reply):
    assert items_of(tp, reply) == items_of(tp, [reply]) == []


def test_streams_do_not_depend_on_the_cuts_and_agree_with_the_whole():
    for tp, reply in REPLIES:
        for end in (len(reply) // 2, len(reply)):
            ends = [snapshots_of(tp, cut(reply[:end], size))[-1:] for size in (1, 3, 1000)]
            assert ends[0] == ends[1] == ends[2], reply
        if getattr(tp, "__origin__", None) is list:
            items = items_of(tp, reply)
            assert items == items_of(tp, cut(reply, 3)) == items_of(tp, [reply]), reply
            try:
                whole = reader_for(tp).parse(reply)
            except ParseError:
                continue
            assert whole[: len(items)] == items, reply


def test_a_snapshot_has_partial_strings_but_no_partial_number_literal_key_or_escape():
    reply = '{"name": "A\\u00e9\\ud83c\\udf31", "age": 123, "address": null}'
    assert snapshots_of(Person, reply) == [
        {"name": ""},
        {"name": "A"},
        {"name": "Aé"},
        {"name": "Aé🌱"},
        {"name": "Aé🌱", "age": 123},
        {"name": "Aé🌱", "age": 123, "address": None},
    ]


def test_a_snapshot_never_changes_and_shares_finished_values():
    stream, taken = reader_for(People).partials(), []
    for piece in cut(f"[{A}, {B}]", 2):
        if stream.feed(piece):
            taken.append((stream.snapshot(), copy.deepcopy(stream.snapshot())))
    assert all(snapshot == then for snapshot, then in taken)
    assert taken[-1][0][0] is taken[-2][0][0]


def test_snapshots_skip_reasoning_schemas_and_other_data():
    echo = json.dumps(reader_for(Person).schema)
    reply = f'<think>{B}</think>{echo}\nGot: {{"status": "ok"}}\n{A}'
    snapshots = snapshots_of(Person, reply)
    assert (snapshots[0], snapshots[-1]) == ({"name": ""}, json.loads(A))
    assert snapshots_of(Person, f"{B}</think>{A}")[-1] == json.loads(A)


@pytest.mark.parametrize("wrapping", ['{"value": %s}', "%s"])
def test_streams_undo_a_strict_form(wrapping):
    reader = reader_for(People)
    form = strict_form(reader.schema, "openai")
    reply = wrapping % '[{"name": "Ada", "age": 30, "tags": null, "address": null}]'
    assert items_of(People, reply, form) == [ADA]
    assert snapshots_of(People, reply, form)[-1] == reader.data(reply, form)
    assert reader.data(reply, form) == [{"name": "Ada", "age": 30, "address": None}]
