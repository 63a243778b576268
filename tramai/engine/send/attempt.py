"""One request to one provider."""

import os
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import get_args

from tramai.concurrency.timeouts import IdleTimeout
from tramai.core.errors import ConfigurationError, ProviderError, RefusalError, TruncatedOutputError
from tramai.core.messages import FinishReason, Message, ModelRequest, ModelResponse
from tramai.engine import logs
from tramai.engine.call import Call
from tramai.engine.hooks.interceptors import Reply
from tramai.engine.send.admission import Gate
from tramai.engine.send.spending import Spend
from tramai.engine.streams.views import Sink
from tramai.engine.turn.chat import build_request
from tramai.resilience.rate_limiter import RateLimiter

_FINISH_REASONS = get_args(FinishReason)
_MAX_REFUSAL = 500  # characters of it that the error quotes


class Attempt:
    """`response` or `failure` is the provider's own verdict, whatever an interceptor then makes of it."""

    __slots__ = (
        "_call",
        "_gate",
        "_messages",
        "_route",
        "_silence",
        "_text",
        "_ticket",
        "failure",
        "response",
        "sent_at",
        "yielded",
    )

    def __init__(self, call: Call, gate: Gate, messages: Sequence[Message]) -> None:
        self._call, self._gate, self._route, self._messages = call, gate, gate.route, messages
        self._ticket = ""  # its place in the provider's rate limits
        self._silence = IdleTimeout(call.binding.settings.timeout)
        self._text: list[str] = []
        self.response: ModelResponse | None = None
        self.failure: ProviderError | None = None
        self.sent_at = 0.0
        self.yielded = False

    async def run(self) -> Message:
        call, route = self._call, self._route
        if route.host.prepare is not None:
            await route.host.prepare(route.model)
        spend = Spend(call, route, build_request(call, route, self._messages))
        sent = False
        try:
            await spend.reserve()
            async with route.host.slots():
                # The waits for an allowance and a slot can be long, and the route may have changed.
                if route.health.shared:
                    await route.health.recheck(call.event)
                await self._gate.wait()
                if route.host.rate_limiter is not None:
                    await self._take_turn(route.host.rate_limiter, spend.expected_tokens())
                call.runtime.check_open()
                sent = True
                response = await self._send(spend.request)
            if call.sink is None and call.runtime.interceptors.all:
                response = await call.runtime.interceptors.response(call.context, response)
        finally:
            turned_away = self.failure is not None and not self._text and not self._silence.expired
            seen = "".join(self._text) if sent and not turned_away else None
            await spend.settle(self.response, self.failure, seen)
            if route.host.rate_limiter is not None and self._ticket:
                await route.host.rate_limiter.correct(self._ticket, spend.used if sent else None, call.event)
        return self._judge(response, spend)

    async def _take_turn(self, rate_limiter: RateLimiter, tokens: int) -> None:
        while True:
            self._ticket = os.urandom(12).hex()
            await rate_limiter.take(self._ticket, tokens, self._call.event)
            if self._route.health.shared:
                await self._route.health.recheck(self._call.event)
            if not await self._gate.wait():
                return
            # Held after its turn came. All who were held would go at once, so they line up again.
            await rate_limiter.correct(self._ticket, None, self._call.event)

    async def _send(self, request: ModelRequest) -> ModelResponse:
        call, route = self._call, self._route
        call.tally.attempts += 1
        call.tally.route = route.name
        self.sent_at = call.runtime.clock()
        if call.observers.observations:
            call.event(
                "route.selected",
                route=route.name,
                provider=route.host.vendor,
                model=route.model,
                attempt=call.tally.attempts,
            )
            plain = [replace(message, provider_data=None) for message in request.messages]
            call.observers.tell("on_provider_request", replace(request, messages=plain))
        try:
            async with self._silence:
                if call.sink is not None:
                    return await self._stream(request, call.sink)
                try:
                    return self._accept(await route.host.provider.complete(request))
                except ProviderError as error:
                    self._fail(error)
                    raise
        except TimeoutError:
            if not self._silence.expired:
                raise
        message = f"Timed out after {call.binding.settings.timeout:g} s. To wait longer, raise `timeout`."
        raise self._fail(ProviderError(message, retryable=True))

    async def _stream(self, request: ModelRequest, sink: Sink) -> ModelResponse:
        call, reply = self._call, self._read(request)
        if call.runtime.interceptors.all:
            reply = call.runtime.interceptors.stream(call.context, reply)
        sink.restart(call.shape.form)
        async with aclosing(reply):
            async for part in reply:
                if isinstance(part, ModelResponse):
                    response = part
                elif part and (items := sink.feed(part)):
                    self.yielded = True
                    await sink.deliver(items)
        return response

    async def _read(self, request: ModelRequest) -> Reply:
        """The provider's pieces, then its response. The reader's time is not the server's silence."""
        source, silence = self._route.host.provider.stream(request), self._silence
        try:
            async for part in source:
                if not isinstance(part, str):
                    self._accept(part)
                elif part:
                    self._text.append(part)
                    silence.pause()
                    yield part
                silence.restart()
            if self.response is None:
                raise ProviderError("The stream ended before its reply was complete.", retryable=True)
        except ProviderError as error:
            self._fail(error)
            raise
        finally:
            silence.pause()
            if hasattr(source, "aclose"):
                await source.aclose()
        given, whole = "".join(self._text), self.response.content
        if len(whole) > len(given) and whole.startswith(given):
            yield whole[len(given) :]
        yield self.response

    def _accept(self, response: object) -> ModelResponse:
        if not isinstance(response, ModelResponse):
            raise ConfigurationError(
                f"The provider of {self._route.name} must give a ModelResponse, not {type(response)}."
            )
        if not isinstance(response.content, str) or response.finish_reason not in _FINISH_REASONS:
            # A vendor's own word for a cut-off reply must not pass for "stop".
            raise ConfigurationError(
                f"The provider of {self._route.name} must give text as content, and one of {_FINISH_REASONS} "
                f"as finish_reason. It gave {type(response.content).__name__} and {response.finish_reason!r}."
            )
        if self._call.runtime.interceptors.all:
            response = replace(response, route=self._route.name)
        self.response = response
        return response

    def _fail(self, error: ProviderError) -> ProviderError:
        error.route = self._route.name
        self.failure = error
        self._call.observers.tell("on_provider_failure", error)
        return error

    def _judge(self, response: ModelResponse, spend: Spend) -> Message:
        call, name = self._call, self._route.name
        call.tally.finish_reason = response.finish_reason
        if call.observers.observations:
            # A vendor's own data can repeat the text as it was before the interceptors.
            call.observers.tell("on_provider_response", replace(response, route=name, provider_data=None))
        if logs.wants_prompts():
            logs.log_exchange(call.context, spend.request.messages, response.content)
        spend.check(cut=response.finish_reason == "length")
        if response.finish_reason == "length":
            raise TruncatedOutputError(response.content)
        if response.finish_reason == "refusal":
            raise RefusalError(f"{name} refused to answer. {response.content[:_MAX_REFUSAL]}".strip())
        return Message(
            "assistant",
            response.content,
            tool_calls=response.tool_calls,
            provider_data=response.provider_data,
            route=name,
        )
