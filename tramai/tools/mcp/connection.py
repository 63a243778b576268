"""One connection to a server, on a thread of its own, so that it outlives every caller's loop."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import math
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tramai.concurrency.forks import STATE_LOCK, Origin
from tramai.concurrency.loops import new_loop, serving
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.tools.mcp.target import Target

if TYPE_CHECKING:
    from mcp import Client, types

T = TypeVar("T")
Offer = TypeVar("Offer")

_GRACE = 15.0  # seconds; the mcp package needs up to 7 to end a server that ignores SIGTERM

# A forked child keeps its parent's connections here for good: closing one would unhook the parent's pipes.
_OPEN: set["Connection[Any]"] = set()


class NotSentError(Exception):
    """The connection was given up before the request left."""


class Connection(Generic[Offer]):
    """Connects at `start`, and never again. `adopt` turns the server's tool list into what `offer` gives."""

    def __init__(self, target: Target, timeout: float, adopt: "Callable[[list[types.Tool]], Offer]") -> None:
        self._target, self._timeout, self._adopt = target, timeout, adopt
        self._origin = Origin()
        self._loop = new_loop()
        self._stop = asyncio.Event()
        self._offer: concurrent.futures.Future[Offer] = concurrent.futures.Future()
        self._offer.set_running_or_notify_cancel()  # so that a waiter who leaves does not cancel it
        self._retired, self._in_flight, self._status = False, 0, 0
        self.in_doubt = False  # a request was left unanswered
        self.overflowed = False  # it was closed for a message that was too large
        self._thread = threading.Thread(target=self._serve, name="tramai-mcp", daemon=True)
        _OPEN.add(self)

    def start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError as error:  # the process may start no thread now; the next call tries again
            self._retired = True
            _OPEN.discard(self)
            self._loop.close()
            self._offer.set_exception(TramaiError(f"{self._target.label} could not be started: {error}."))

    @property
    def is_usable(self) -> bool:
        return not self._retired and self._origin.is_here

    @property
    def is_open(self) -> bool:
        return self in _OPEN and self._origin.is_here

    async def offer(self) -> Offer:
        if not self._offer.done():
            with contextlib.suppress(TramaiError):
                await asyncio.wrap_future(self._offer)
        if error := self._offer.exception():
            raise type(error)(*error.args)  # each caller's error gets its own report
        return self._offer.result()

    async def send(self, request: "Callable[[Client], Coroutine[Any, Any, T]]") -> T:
        with STATE_LOCK:
            if self._retired:
                raise NotSentError
            self._in_flight += 1
            answer = asyncio.run_coroutine_threadsafe(request(self._client), self._loop)
        try:
            return await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            self.in_doubt = True
            raise
        finally:
            with STATE_LOCK:
                self._in_flight -= 1
            if self._retired:
                self.retire()

    def retire(self) -> None:
        """Take no more requests, and close when those in flight have ended."""
        with STATE_LOCK:
            self._retired = True
            if not self._in_flight:
                self.close()

    def close(self) -> None:
        with STATE_LOCK:
            self._retired = True
            if self.is_open:
                with contextlib.suppress(RuntimeError):
                    self._loop.call_soon_threadsafe(self._stop.set)

    def wait_closed(self) -> None:
        if self.is_open and self._thread.is_alive():
            self._thread.join(_GRACE)

    def _serve(self) -> None:
        try:
            with serving(self._loop, _GRACE):
                self._loop.run_until_complete(self._own())
        finally:
            _OPEN.discard(self)

    async def _own(self) -> None:
        error: BaseException | None = None
        try:
            await self._hold()
        except Exception as failure:
            error = failure
        finally:
            self.close()
            if not self._offer.done():
                self._offer.set_exception(self._explained(error))

    async def _hold(self) -> None:
        """One task enters and leaves the client, as its cancel scopes demand."""
        import anyio

        from tramai.tools.mcp.client import connect, list_tools

        def note(status: int) -> None:
            self._status = status

        def overflowed() -> None:
            self.overflowed = True

        def exited() -> None:
            if self._offer.done():  # before that, the handshake fails and tells why
                self.retire()

        # A cancel scope, as Task.cancel() would break through the shield around ending the process.
        with anyio.fail_after(self._timeout) as starting, anyio.CancelScope() as scope:
            stopping = asyncio.create_task(self._stop.wait())
            stopping.add_done_callback(lambda _: scope.cancel())
            async with connect(
                self._target, on_exit=exited, on_overflow=overflowed, on_status=note
            ) as self._client:
                listed = await list_tools(self._client)
                starting.deadline = math.inf
                self._offer.set_result(self._adopt(listed))
                await anyio.sleep_forever()

    def _explained(self, error: BaseException | None) -> TramaiError:
        target = self._target
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if error is None:
            return TramaiError(f"{target.label} was closed while it started.")
        if isinstance(error, TimeoutError):
            reason = f"No answer within {self._timeout:g} s"
        elif self.overflowed:
            reason = "It wrote a message of over 32 MiB"
        elif self._status >= 400:
            reason = f"HTTP {self._status}"
        else:
            reason = target.hide(str(error.__cause__ or error) or type(error).__name__)[:500]
        mistake = isinstance(error, FileNotFoundError | PermissionError) or self._status in (401, 403, 404)
        verb, advice = (
            ("reached", "Check url= and headers=, and for HTTPS the certificate or SSL_CERT_FILE.")
            if target.url
            else ("started", "Check command= and env=, and what it wrote to standard error.")
        )
        kind = ConfigurationError if mistake else TramaiError
        return kind(f"{target.label} could not be {verb}: {reason.rstrip('.')}. {advice}")


@atexit.register
def _close_all() -> None:
    connections = list(_OPEN)
    for each in connections:
        each.close()
    for each in connections:
        each.wait_closed()
