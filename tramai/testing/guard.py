"""Fails a test that reaches a real provider."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tramai.providers.address import Address
from tramai.providers.request_guard import GUARDS

_RECORDING = ContextVar("tramai_recording", default=False)


@contextmanager
def block_real_providers(*, allow_local: bool = False) -> Iterator[None]:
    """Stop each request to a real provider, in any thread, with an `AssertionError`.

    It is raised again at the end of the block, in case the code under test caught it. `allow_local` lets
    through loopback addresses and the local model. Of nested guards, the innermost decides.
    """
    stopped: list[AssertionError] = []

    def guard(address: Address | None, client: Any, request: Any) -> None:
        is_local = address is None or address.is_loopback
        if _RECORDING.get() or (is_local and allow_local) or (address and _is_mocked(client, request)):
            return
        where = "the local model" if address is None else address.endpoint
        error = AssertionError(
            f"The test tried to reach a real provider: {where}. Nothing was sent. Give the engine a "
            'FakeProvider or a ReplayProvider, or mock HTTP with respx.mock(using="httpx").'
            + (" To allow this machine's servers and models, pass allow_local=True." if is_local else "")
        )
        stopped.append(error)
        raise error

    GUARDS.append(guard)
    try:
        yield
    except Exception as error:
        if not stopped or error in stopped:
            raise
        raise _verdict(stopped) from error
    finally:
        GUARDS.remove(guard)
    if stopped:
        raise _verdict(stopped) from stopped[0]


def _verdict(stopped: list[AssertionError]) -> AssertionError:
    return AssertionError(f"{len(stopped)} request(s) were stopped. {stopped[0]}")


@contextmanager
def recording() -> Iterator[None]:
    """Let requests through, since a recording is meant to reach its provider."""
    token = _RECORDING.set(True)
    try:
        yield
    finally:
        _RECORDING.reset(token)


def _is_mocked(client: Any, request: Any) -> bool:
    """Whether the request stays in this process. An unknown transport counts as a real one."""
    if request is None:  # an SDK's client, which wraps an HTTP client
        transport = client._client._transport_for_url(client.base_url)
    else:
        transport = client._transport_for_url(request.url)
    # By name, since the SDKs have an HTTP library of their own, and respx may not be installed.
    kinds = {kind.__name__ for kind in type(transport).__mro__}
    if "TryTransport" in kinds and request is not None:
        routers = sys.modules["respx.mocks"].HTTPXMocker.routers
        passing = (route for router in routers for route in router.routes if route.is_pass_through)
        return not any(not route.pattern or route.pattern.match(request) for route in passing)
    return bool(kinds & {"MockTransport", "ASGITransport"})
