"""A chat request, as work for `send`: how it is made for a route, and how its reply is read."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast, get_args

from tramai.core import logs
from tramai.core.call_events import Reasoning
from tramai.core.errors import ConfigurationError, ProviderError, RefusalError, TruncatedOutputError
from tramai.core.instructions import with_instruction
from tramai.core.messages import PAUSED, FinishReason, Message, ModelRequest, ModelResponse, ToolSpec
from tramai.core.protocols.provider import CountedPiece
from tramai.core.tokens import ESTIMATOR, Estimator, has_pdf, request_tokens
from tramai.core.usage import Usage, bill_of, billed
from tramai.engine.binding import Binding
from tramai.engine.call import Call
from tramai.engine.events import EventQueue, ReplyStarted
from tramai.engine.examples import EXAMPLE, as_asked
from tramai.engine.hooks.interceptors import Reply
from tramai.engine.hooks.log_lines import log_exchange
from tramai.engine.output import PLAIN, AnswerFormat
from tramai.engine.routes.route import Route
from tramai.engine.send.attempt import Sent
from tramai.engine.send.limits import INTERCEPTORS
from tramai.engine.send.work import Attempt
from tramai.engine.turn import vendor_pause
from tramai.engine.turn.reasoning import Parts, without_reasoning

_FINISH_REASONS = get_args(FinishReason)
_MAX_REFUSAL = 500  # characters of it that the error quotes


class ChatReply(NamedTuple):
    request: ModelRequest
    response: ModelResponse
    format: AnswerFormat  # in which the answer was asked for


class Chat(NamedTuple):
    call: Call
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]

    def exchange(self, route: Route) -> "_Exchange":
        return _Exchange(
            self.call, route, *build_request(self.call.binding, route, self.messages, self.tools)
        )


def build_request(
    binding: Binding, route: Route, messages: Sequence[Message], tools: Sequence[ToolSpec]
) -> tuple[ModelRequest, AnswerFormat]:
    host, settings, format = route.host, binding.settings, PLAIN
    if binding.output.schema is not None:
        format = binding.output.format(
            host.schema_mode(route.model, bool(tools)) if host.schema_mode else None
        )
    messages = vendor_pause.for_route(messages, route.name)
    sent = [each if each.provider_data is None else _for_route(each, route, format) for each in messages]
    if format.instruction:
        sent = with_instruction(sent, format.instruction)
    request = ModelRequest(
        route.model,
        sent,
        temperature=settings.temperature,
        max_tokens=settings.max_tokens,
        tools=tools,
        output_schema=format.schema,
        extra_body=settings.extra_body.get(host.name) if settings.extra_body else None,
        reasoning=settings.reasoning,
        prompt_cache=settings.prompt_cache,
        show_reasoning=binding.operation.returns.stream == "events",
    )
    return request, format


def _for_route(message: Message, route: Route, format: AnswerFormat) -> Message:
    if message.route == route.name:
        return message
    return (
        as_asked(message, format)
        if message.provider_data == EXAMPLE
        else replace(message, provider_data=None)
    )


async def accept(call: Call, sent: Sent[ChatReply], *, may_go_on: bool = False) -> Message:
    """The reply as a message, once hooks have seen it. Raises if it is cut off, refused or over budget.

    With `may_go_on`, a reply that the vendor paused for its own tools does not count as cut off.
    """
    response, name = sent.reply.response, sent.route.name
    if call.events is None and call.runtime.interceptors.all:  # a stream has passed them piece by piece
        call.deadline.waits_for(INTERCEPTORS)
        response = await call.runtime.interceptors.response(call.context, response)
    tally = call.tally
    tally.finish_reason, tally.request_id, tally.model = (
        response.finish_reason,
        response.request_id,
        response.model,
    )
    if response.citations:
        tally.citations = list(dict.fromkeys([*tally.citations, *response.citations]))
    if call.observers.lanes:
        call.observers.confide("on_reply", sent.attempt, response)
        if call.observers.has_outsiders:
            # A vendor's own data can repeat the text as it was before the interceptors.
            shown = replace(response, route=name, provider_data=None, attempt=sent.attempt)
            call.observers.tell("on_provider_response", shown)
    if logs.wants_prompts():
        log_exchange(call.context, sent.reply.request.messages, response.content)
    sent.spending.check(cut=response.finish_reason == "length" and response.finish_detail is None)
    if response.finish_reason == "length" and not (may_go_on and sent.reply.response.finish_detail == PAUSED):
        raise TruncatedOutputError(response.content, detail=response.finish_detail)
    if response.finish_reason == "refusal":
        why = f" ({response.finish_detail[:_MAX_REFUSAL]})" if response.finish_detail else ""
        raise RefusalError(f"{name} refused to answer{why}. {response.content[:_MAX_REFUSAL]}".strip())
    if call.events is not None:
        await call.events.caught_up(call.deadline)
    return Message(
        "assistant",
        response.content,
        tool_calls=response.tool_calls,
        provider_data=response.provider_data,
        route=name,
    )


class _Exchange:
    __slots__ = (
        "_call",
        "_counted",
        "_format",
        "_has_started",
        "_request",
        "_response",
        "_route",
        "_text",
        "_thought",
    )

    def __init__(self, call: Call, route: Route, request: ModelRequest, format: AnswerFormat) -> None:
        self._call, self._route, self._request, self._format = call, route, request, format
        self._response: ModelResponse | None = None  # as the provider gave it
        self._text: list[str] = []  # a stream's pieces, likewise
        self._thought: list[str] = []  # and its reasoning, which is charged as output too
        self._counted: Usage | None = None  # what a stream's server said before its end
        self._has_started = False  # events of this reply have gone to the reader

    def input_tokens(self) -> int:
        # A turn's messages only grow, so the last count from a server is a floor for the estimate.
        charges = self._call.tally.charges
        estimate = request_tokens(self._request, self._estimator())
        return max(estimate, charges[-1][1].input_tokens if charges else 0)

    def is_slow_to_estimate(self) -> bool:
        return has_pdf(self._request.messages)

    def _estimator(self) -> Estimator:
        return getattr(self._route.host.provider, "_estimator", ESTIMATOR)

    def max_tokens(self) -> int | None:
        return self._request.max_tokens

    def default_max_tokens(self) -> int | None:
        default = getattr(self._route.host.provider, "_default_max_tokens", None)
        return None if default is None else cast(int | None, default(self._request))

    def limit_output(self, tokens: int) -> None:
        self._request = replace(self._request, max_tokens=tokens)

    def usage(self) -> Usage | None:
        if self._response is not None or self._counted is None:
            return None if self._response is None else self._response.usage
        output = max(self._counted.output_tokens, self.output_tokens())
        return billed(replace(self._counted, output_tokens=output), bill_of(self._counted))

    def output_tokens(self) -> int:
        of_text = self._estimator().text
        if (response := self._response) is None:
            return of_text("".join(self._thought + self._text))
        return of_text(response.content + "".join(each.arguments for each in response.tool_calls))

    async def can_repeat(self) -> bool:
        if (events := self._call.events) is None or not self._has_started:
            return True
        await events.caught_up(self._call.deadline)
        events.why_again = "The reply broke off."  # a server's own words have passed no interceptor
        return events.shows_all or not events.reply_yielded

    async def run(self, attempt: Attempt) -> ChatReply:
        request = self._request
        object.__setattr__(request, "attempt", attempt.id)  # nobody has seen it yet, and a copy is slow
        if attempt.observers.lanes:
            attempt.observers.confide("on_request", request.messages)
            if attempt.observers.has_outsiders:
                plain = [replace(message, provider_data=None) for message in request.messages]
                attempt.observers.tell("on_provider_request", replace(request, messages=plain))
        if self._call.events is not None:
            return ChatReply(request, await self._stream(attempt, self._call.events), self._format)
        try:
            response = await attempt.route.host.provider.complete(request)
        except ProviderError as error:
            attempt.fail(error)
            raise
        return ChatReply(request, self._checked(attempt, response), self._format)

    async def _stream(self, attempt: Attempt, events: EventQueue) -> ModelResponse:
        call, parts = self._call, self._read(attempt)
        reply = (
            without_reasoning(call, parts, partial(self._show, events))
            if events.shows_all
            else cast(Reply, parts)
        )
        if call.runtime.interceptors.all:
            reply = call.runtime.interceptors.stream(call.context, reply)
        async with aclosing(reply):
            async for part in reply:
                if not self._has_started:
                    attempt.claim()
                    self._start(events)
                if not isinstance(part, str):
                    response = part
                elif part and events.put(part):
                    await events.make_room(call.deadline)
        return response

    def _start(self, events: EventQueue) -> None:
        self._has_started = True
        is_text = self._call.binding.output.type is str
        goes_on = events.was_paused and is_text and self._request.messages[-1].role == "assistant"
        events.was_paused = False
        events.put(ReplyStarted(self._format.form, events.why_again, goes_on))

    async def _show(self, events: EventQueue, reasoning: Reasoning) -> None:
        if not self._has_started:
            self._start(events)
        if events.put(reasoning):
            await events.make_room(self._call.deadline)

    async def _read(self, attempt: Attempt) -> Parts:
        """The provider's pieces, then its response. Time spent on a piece is not the server's silence."""
        source, timeout = attempt.route.host.provider.stream(self._request), attempt.timeout
        try:
            async for part in source:
                if type(part) is CountedPiece:
                    self._counted, part = part.usage, str(part)
                if type(part) is Reasoning:
                    if part.text and self._request.show_reasoning:
                        timeout.pause()
                        attempt.claim()
                        self._thought.append(part.text)
                        if attempt.on_first_piece is not None:
                            await attempt.on_first_piece()
                        yield part
                elif not isinstance(part, str):
                    self._checked(attempt, part)
                elif part:
                    timeout.pause()
                    attempt.claim()
                    self._text.append(part)
                    if attempt.on_first_piece is not None:
                        await attempt.on_first_piece()
                    yield part
                timeout.restart()
            if self._response is None:
                raise ProviderError("The stream ended before its reply was complete.", retryable=True)
        except ProviderError as error:
            attempt.fail(error)
            raise
        finally:
            timeout.pause()
            if hasattr(source, "aclose"):
                await source.aclose()
        given, whole = "".join(self._text), self._response.content
        if len(whole) > len(given) and whole.startswith(given):
            yield whole[len(given) :]
        yield self._response

    def _checked(self, attempt: Attempt, response: object) -> ModelResponse:
        name = attempt.route.name
        if not isinstance(response, ModelResponse):
            raise ConfigurationError(
                f"The provider of {name} must give a ModelResponse, not {type(response)}."
            )
        if not isinstance(response.content, str) or response.finish_reason not in _FINISH_REASONS:
            # A vendor's own word for a cut-off reply must not pass for "stop".
            raise ConfigurationError(
                f"The provider of {name} must give text as content, and one of {_FINISH_REASONS} "
                f"as finish_reason. It gave {type(response.content).__name__} and {response.finish_reason!r}."
            )
        if self._call.runtime.interceptors.all:
            response = replace(response, route=name, attempt=attempt.id)
        self._response, attempt.answered = response, True
        attempt.falls_short = (
            response.finish_reason in ("length", "refusal") and response.finish_detail != PAUSED
        )
        return response
