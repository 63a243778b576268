"""The first step of a turn: the call's messages pass the interceptors, and are put in their order."""

from collections.abc import Sequence

from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.send.limits import INTERCEPTORS
from tramai.engine.turn_state import Turn
from tramai.service.inputs.quoted import texts_in, texts_of


async def open_turn(call: Call) -> Turn:
    """The system prompt, then the examples and any History, then the user's prompt."""
    messages, earlier, interceptors = call.prompt, call.earlier, call.runtime.interceptors
    quotable: list[str] = []
    if interceptors.all:
        call.deadline.waits_for(INTERCEPTORS)
        messages = await interceptors.request(call.context, messages)
        if earlier:  # apart, since an interceptor may add or drop messages, and only the prompt is stored
            earlier = _spoken(await interceptors.request(call.context, earlier))
    prompt = _spoken(messages)
    if call.sources is not None:
        quotable = await _quotable(call, prompt)
        call.sources.add(quotable)
    if earlier or call.conversation_id is not None:
        messages = [*(each for each in messages if each.role == "system"), *earlier, *prompt]
    return Turn(list(messages), prompt, quotable=quotable)


def _spoken(messages: Sequence[Message]) -> list[Message]:
    return [each for each in messages if each.role != "system"]


async def _quotable(call: Call, prompt: Sequence[Message]) -> list[str]:
    """The arguments' text as the model sees it. The prompt itself will not do, as it holds the template's."""
    values = [call.arguments[name] for name in call.binding.operation.roles.sent]
    texts = [Message("user", text) for text in texts_in(values, with_documents=False)]
    if texts:
        texts = _spoken(await call.runtime.interceptors.request(call.context, texts))
    return [
        *(each.content for each in texts),
        *texts_of(file for each in prompt for file in each.attachments),
    ]
