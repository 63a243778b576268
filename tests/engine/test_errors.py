import pickle

import pytest

import tramai
from tests.support.services import Desk
from tramai import ModelResponse, ProviderError, TramaiEngine, TramaiError
from tramai.testing import FakeProvider


def test_every_error_descends_from_one():
    errors = [getattr(tramai, name) for name in tramai.__all__ if name.endswith("Error")]
    assert len(errors) > 10
    assert all(issubclass(error, TramaiError) for error in errors)


@pytest.mark.parametrize(
    "reply",
    [
        ProviderError("No.", status=401),
        ProviderError("Broke.", status=429, out_of_quota=True),
        "not a person",
        ModelResponse("cut", finish_reason="length"),
        ModelResponse("", finish_reason="refusal"),
    ],
)
async def test_an_error_survives_pickling_with_its_report(reply):
    with pytest.raises(TramaiError) as caught:
        await TramaiEngine(FakeProvider(lambda _: reply)).create(Desk).person("Who?")
    error = caught.value
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy).keys()) == (type(error), str(error), vars(error).keys())
    assert copy.report.error is copy
    assert (copy.report.usage, copy.report.cost) == (error.report.usage, error.report.cost)


@pytest.mark.parametrize("error", [KeyError("mine"), TimeoutError("mine")])
async def test_a_foreign_exception_is_neither_retried_nor_wrapped(error):
    provider = FakeProvider([error, "unused"])
    with pytest.raises(type(error)) as caught:
        await TramaiEngine(provider).create(Desk).ask("Hi")
    assert (caught.value, len(provider.requests)) == (error, 1)
