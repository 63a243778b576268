"""Counting a PDF's pages can take seconds."""

import threading

import pypdf
import pytest

from tests.promises.limited_calls import FILES, Clerk
from tramai import Document, TokenBudget, TramaiEngine
from tramai.testing import FakeProvider


@pytest.mark.parametrize("budget", [None, TokenBudget(hard_per_attempt=9000)])
def test_pages_are_counted_once_and_off_the_loop(budget, monkeypatch):
    counted_in, loop = [], []

    def reader(_):
        counted_in.append(threading.current_thread())
        raise ValueError

    async def reply(_):
        loop.append(threading.current_thread())
        return "ok"

    monkeypatch.setattr(pypdf, "PdfReader", reader)
    with TramaiEngine(FakeProvider(reply), token_budget=budget) as engine:
        engine.create(Clerk).read(
            FILES[0], Document.from_bytes(f"%PDF {budget}".encode(), media_type="application/pdf")
        )
    assert len(counted_in) == len(loop) == 1
    assert counted_in != loop
