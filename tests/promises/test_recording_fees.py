"""A recording keeps what a reply said about its fees, and the kind of an error."""

from pathlib import Path

import pytest

from tests.support.services import Desk
from tramai import ContextWindowError, Price, RefusalError, TramaiEngine, with_options
from tramai.testing import ReplayProvider


async def test_fees_and_kinds_of_error_replay():
    provider = ReplayProvider(Path(__file__).parent / "formats" / "recording.fees.json")
    async with TramaiEngine(provider, model="m", prices={"m": Price(input=1, output=1)}) as engine:
        desk = with_options(engine.create(Desk), reasoning="low")
        result = await desk.reported("Search.")
        assert (result.value, result.report.cost) == ("Rain.", None)
        for kind in (ContextWindowError, RefusalError):
            with pytest.raises(kind):
                await desk.ask("Search.")
