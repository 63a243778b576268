from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Annotated, Generic, Protocol, TypeVar

import pytest
from pydantic import BaseModel, Field

from tests.support.services import Desk, Person
from tramai import Allowance, ConfigurationError, Result, TramaiEngine, ai_service, operation, with_options
from tramai.testing import FakeProvider

T = TypeVar("T")
ADA, ADA_JSON = Person(name="Ada", age=36), {"name": "Ada", "age": 36}


class Page(BaseModel, Generic[T]):
    rows: list[T]


@ai_service
class Extractor(Protocol[T]):
    @operation("One.")
    def one(self) -> T | None: ...

    @operation("Pages.")
    def pages(self) -> Result[list[Page[T]]]: ...

    @operation("Each.")
    def each(self) -> Iterator[T]: ...


class Between(Extractor[T], Protocol[T]): ...


class People(Between[Person], Protocol): ...


@pytest.mark.parametrize("service", [Extractor[Person], People])
def test_a_generic_service_validates_as_its_type_argument(service):
    with TramaiEngine(FakeProvider([ADA_JSON, [{"rows": [ADA_JSON]}], [ADA_JSON]])) as engine:
        people = engine.create(service)
        assert people.one() == ADA
        assert people.pages().value[0].rows == [ADA]
        assert list(people.each()) == [ADA]


def test_a_type_variable_left_open_is_a_mistake():
    with pytest.raises(ConfigurationError, match="one: Its return type leaves T open"):
        TramaiEngine(FakeProvider()).create(Extractor)


def test_a_method_that_a_decorator_made_into_something_else_is_a_mistake():
    @ai_service
    class Odd(Protocol):
        @functools.cache  # noqa: B019
        @operation("Count.")
        def cached(self) -> int: ...

        @operation("Count.")
        @property
        def attribute(self) -> int: ...

    with pytest.raises(ConfigurationError, match=r"(?s)cached: It is not an.*attribute: It is not an"):
        TramaiEngine(FakeProvider()).create(Odd)


async def test_an_async_method_under_a_plain_wrapper_is_still_awaited():
    def traced(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @ai_service
    class Counter(Protocol):
        @operation("Count.")
        @traced
        async def count(self) -> int: ...

    assert await TramaiEngine(FakeProvider([2])).create(Counter).count() == 2


async def test_an_annotation_may_use_a_local_value():
    most = 3

    @ai_service
    class Counter(Protocol):
        @operation("Count.")
        async def count(self) -> Annotated[int, Field(le=most)]: ...

    assert await TramaiEngine(FakeProvider([4, 3])).create(Counter).count() == 3


async def test_a_deep_copy_of_a_service_draws_on_the_same_allowance():
    allowance = Allowance(tokens=1000)
    desk = with_options(TramaiEngine(FakeProvider(["Yes"])).create(Desk), allowance=allowance)
    await copy.deepcopy(desk).ask("Hi")
    assert allowance.remaining_tokens < 1000
