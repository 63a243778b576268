from decimal import Decimal
from typing import Protocol

import pytest
from pydantic import BaseModel

from tramai import Quoted, Redactor, TramaiEngine, ai_service, operation
from tramai.testing import FakeProvider


class Place(BaseModel):
    city: Quoted | None
    country: Quoted | None = None
    name: Quoted = "Oslo"
    price: Decimal = Decimal(0)
    note: str = ""


@ai_service
class Places(Protocol):
    @operation("{{ text }}")
    async def find(self, text: str) -> list[Place]: ...


async def repaired(text, *replies, **arguments):
    """The value, and the correction that the model was sent."""
    provider = FakeProvider(list(replies))
    async with TramaiEngine(provider, **arguments) as engine:
        value = await engine.create(Places).find(text)
    return value, provider.requests[1].messages[-1].content


async def test_a_repair_suggests_null_for_invented_quotes_and_the_model_decides():
    reply = '[{"city": "Oslo", "country": "Norway", "price": 1.10}, {"city": "Rome", "country": "Norway"}]'
    value, correction = await repaired("Oslo, NO", reply, '[{"city": "Oslo", "country": "NO"}]')
    assert value == [Place(city="Oslo", country="NO")]
    assert correction.startswith("country, city: not a quote")
    assert correction.endswith(
        'exactly:\n[{"city": "Oslo", "country": null, "price": 1.10}, {"city": null, "country": null}]'
    )


@pytest.mark.parametrize("fault", ['"name": "Rome"', '"price": "much"'])
async def test_null_is_not_suggested_where_the_answer_would_still_be_invalid(fault):
    _, correction = await repaired("Oslo", f'[{{"city": "Rome", {fault}}}]', '[{"city": null}]')
    assert correction.endswith("with this corrected.")


async def test_the_suggestion_holds_nothing_that_a_redactor_hides():
    hidden = [Redactor(r"555-\d+", "[phone]")]
    _, correction = await repaired(
        "Oslo", '[{"city": "Rome", "note": "555-1234"}]', "[]", interceptors=hidden
    )
    assert correction.endswith('[{"city": null, "note": "[phone]"}]')
