import datetime
import random
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, Protocol, TypeVar

import pytest
from pydantic import BaseModel, BeforeValidator, Field

from tests.support.desk import Invoice, Kind, Line, answering
from tramai import Case, ConfigurationError, TramaiEngine, ai_service, operation
from tramai.quality import evaluate

T = TypeVar("T")


@ai_service(max_repairs=0)
class Anything(Protocol):
    @operation("{{ text }}")
    async def read(self, text: str, kind: type[T]) -> T: ...


@dataclass
class Place:
    city: str | None
    state: str | None


class Aliased(BaseModel):
    unit_price: Annotated[float, BeforeValidator(float, json_schema_input_type=str)] = Field(
        alias="unitPrice"
    )


def evaluated(kind, *pairs):
    """Each pair is a reply and what was expected."""
    with TramaiEngine(answering(lambda text: pairs[int(text)][0]), model="m") as engine:
        cases = [Case({"text": str(n)}, expected) for n, (_, expected) in enumerate(pairs)]
        return evaluate(partial(engine.create(Anything).read, kind=kind), cases)


A, B = {"name": "a", "price": 1.0}, {"name": "b", "price": 2.0}


@pytest.mark.parametrize(
    ("kind", "reply", "right", "wrong"),
    [
        (str, " New  York\n", "new york", "newyork"),
        (float, 1000.0005, 1000, 1000.002),
        (int, 10**12, 10**12, 10**12 + 1),
        (Decimal, '"12.50"', 12.5, "12.500001"),
        (bool, True, True, False),
        (Kind, '"work"', Kind.WORK, "goods"),
        (datetime.date, '"2024-01-31"', "2024-01-31", datetime.date(2024, 2, 1)),
        (datetime.datetime, '"2024-01-31T10:00:00+01:00"', "2024-01-31T09:00:00Z", "2024-01-31T10:00:00Z"),
        (int | None, "null", None, 0),
        (list[str], ["b", "A", "a"], ["a", "a", "B"], ["a", "b", "b"]),
        (list[str], ["a", "b"], ["b", "a"], ["a"]),
        (list[str], "[]", [], ["a"]),
        (set[int], [1, 2], {2, 1}, {1}),
        (tuple[int, int], [1, 2], (1, 2), (2, 1)),
        (list[list[int]], [[1, 2], [3]], [[3], [2, 1]], [[1], [2, 3]]),
        (dict[str, int], {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1}),
        (list[Line], [A, B], [Line(**B), A], [A | {"price": 2}, B | {"price": 1}]),
        (list[Line], [A, A | {"price": 2}], [{"name": "a"}, {"price": 1}], [{"name": "a"}, {"price": 3}]),
        (Invoice, {"total": 1, "note": "x"}, {"total": "1.0"}, Invoice(total=1)),
        (Place | None, {"city": None, "state": None}, Place(None, None), None),
        (Aliased, {"unitPrice": "2.5"}, {"unitPrice": 2.5}, {"unit_price": 3}),
    ],
)
def test_the_return_type_says_what_is_equal(kind, reply, right, wrong):
    assert [each.score for each in evaluated(kind, (reply, right), (reply, wrong)).outcomes] == [1, 0]


def test_an_answer_of_all_nulls_does_not_look_good():
    empty = {"city": None, "state": None}
    result = evaluated(
        Place, *[(empty, Place("Rome", None))] * 9, (empty | {"state": "X"}, Place(None, None))
    )
    assert result.score.value == 0
    assert [(each.missed, each.invented) for each in result.fields.values()] == [(9, 0), (0, 1)]


def test_the_fields_of_a_lists_items_are_scored_by_the_best_pairing():
    expected = {"total": 3, "lines": [A, B]}
    replies = [[B | {"price": 9}, A], [A], [B, A, {"name": "c", "price": 3}]]
    fields = evaluated(Invoice, *[({"total": 3, "lines": each}, expected) for each in replies]).fields
    assert list(fields) == ["total", "lines.name", "lines.price"]
    assert fields["lines.name"].score.value == pytest.approx((1 + 1 / 2 + 2 / 3) / 3)
    assert fields["lines.price"].score.value == pytest.approx((1 / 2 + 1 / 2 + 2 / 3) / 3)
    assert (fields["lines.price"].invented, fields["lines.price"].missed) == (1, 1)


def test_a_shuffled_list_is_right_unless_an_item_is_changed():
    rolls, pairs = random.Random(0), []
    for _ in range(50):
        items = [
            {"name": rolls.choice("ab"), "price": rolls.randrange(3)} for _ in range(rolls.randint(1, 7))
        ]
        shuffled = rolls.sample(items, len(items))
        pairs += [(shuffled, items), ([shuffled[0] | {"price": 7}, *shuffled[1:]], items)]
    assert [each.score for each in evaluated(list[Line], *pairs).outcomes] == [1, 0] * 50


@pytest.mark.parametrize(
    ("expected", "cause"),
    [({"totl": 1}, "Did you mean 'total'"), ({}, "gives no field"), ("1", "JSON object")],
)
def test_a_label_that_does_not_fit_is_a_mistake(expected, cause):
    with pytest.raises(ConfigurationError, match=cause):
        evaluated(Invoice, ({"total": 1}, expected))


@pytest.mark.parametrize(
    ("kind", "reply", "label", "score"),
    [
        (Literal[1, 2], "2", "2.0", 1),
        (Literal[1, 2], "2", "01", 0),
        (Literal[True, False], "true", "yes", 1),
        (Literal[1, True], "true", True, 1),
        (dict[str, Any], '{"a": {"b": 1}}', {"a": {}}, 0),
        (dict[str, Any], '{"a": [{}]}', {"a": [{}]}, 1),
    ],
)
def test_a_label_is_read_by_its_value(kind, reply, label, score):
    read = TramaiEngine(answering(lambda _: reply), model="m").create(Anything).read
    assert evaluate(partial(read, kind=kind), [Case({"text": "x"}, label)]).score.value == score
