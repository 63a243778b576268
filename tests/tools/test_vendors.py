"""The tool loop over a socket, with each vendor's own data in its replies."""

import contextlib
import itertools
import json
import re
from dataclasses import dataclass, replace

import pytest

from tests.support import server as wire
from tests.support.providers import KEY, plain_and_streamed
from tests.support.server import Reply, Server, answer, chat_chunk, error, sse
from tests.support.services import Desk, Person, ask_by, collect
from tramai import ProviderRegistry, TramaiEngine, TruncatedOutputError, with_options
from tramai.providers import catalog
from tramai.providers.base import HttpProvider
from tramai_memory import MessageWindowChatMemory

PRIVATE = "private-to-this-vendor"
THINKING = [
    {"type": "thinking", "thinking": "", "signature": PRIVATE},
    {"type": "redacted_thinking", "data": PRIVATE},
]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": PRIVATE}
SIGNATURE = {"google": {"thought_signature": PRIVATE}}
DETAILS = [{"type": "reasoning.encrypted", "data": PRIVATE, "index": 0}]


def anthropic_calls(calls, stream):
    reply = wire.messages(calls=calls)
    reply.body["content"][:0] = THINKING
    if not stream:
        return reply
    events = [{"type": "message_start", "message": {**reply.body, "content": [], "stop_reason": None}}]
    for index, block in enumerate(reply.body["content"]):
        start, deltas = block, []
        if block["type"] == "thinking":
            start, deltas = {**block, "signature": ""}, [{"type": "signature_delta", "signature": PRIVATE}]
        elif block["type"] == "tool_use":
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(block["input"])]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]
    return Reply(parts=[sse(event) for event in events])


def openai_calls(calls, stream):
    reply = wire.responses(calls=calls)
    reply.body["output"].insert(0, REASONING)
    if not stream:
        return reply
    done = [sse({"type": "response.output_item.done", "item": item}) for item in reply.body["output"]]
    reply.body["output"][0] = {**REASONING, "encrypted_content": None}  # only the item's own event has it
    return Reply(parts=[*done, sse({"type": "response.completed", "response": reply.body})])


def gemini_calls(calls, stream):
    reply = wire.chat(calls=calls, finish="stop")
    first, *others = reply.body["choices"][0]["message"]["tool_calls"]
    if not stream:
        first["extra_content"] = SIGNATURE
        return reply
    fragments = [first, {"extra_content": SIGNATURE}, *others]  # none has an index
    return wire.chat_stream([chat_chunk({"tool_calls": [each]}) for each in fragments])


def chat_calls_with(**fields):
    def build(calls, stream):
        if stream:
            return wire.chat_stream([chat_chunk(fields)], calls=calls)
        reply = wire.chat(calls=calls)
        reply.body["choices"][0]["message"] |= fields
        return reply

    return build


@dataclass
class Vendor:
    row: catalog.Vendor
    build: object
    call_id: str

    def calls(self, *calls):
        """A reply that makes these calls, each a name and its arguments."""
        made = [(f"{self.call_id}{n}", name, json.dumps(given)) for n, (name, given) in enumerate(calls)]
        return lambda request: self.build(made, request.json.get("stream"))


VENDORS = {
    "anthropic": Vendor(catalog.ANTHROPIC, anthropic_calls, "toolu_"),
    "openai": Vendor(catalog.OPENAI, openai_calls, "call_"),
    "gemini": Vendor(catalog.GEMINI, gemini_calls, "function-call-"),
    "deepseek": Vendor(catalog.DEEPSEEK, chat_calls_with(reasoning_content=PRIVATE), "call_00_"),
    # Some models behind it make ids that Anthropic refuses.
    "openrouter": Vendor(catalog.OPENROUTER, chat_calls_with(reasoning_details=DETAILS), "functions.pay:"),
}
PAY = ("pay", {"amount": 5})
each_vendor = pytest.mark.parametrize("name", VENDORS)
each_pair = pytest.mark.parametrize(("first", "second"), list(itertools.permutations(VENDORS, 2)))


@contextlib.asynccontextmanager
async def paying(replies, **options):
    """A desk that tries the vendors of `replies` in order, what it has paid, and each vendor's server."""
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"Paid {amount}."

    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(Server(each)) for name, each in replies.items()}
        providers = {
            name: HttpProvider(replace(VENDORS[name].row, url=server.url), base_url=server.url, api_key=KEY)
            for name, server in servers.items()
        }
        models = [f"{name}:m" for name in servers]
        async with TramaiEngine(ProviderRegistry(providers), model=models, **options) as engine:
            yield with_options(engine.create(Desk), tools=[pay], provider_retries=0), paid, *servers.values()
    for name, server in servers.items():
        for request in server.requests:
            check_rules(name, request.json)


def exchanges(body):
    """The ids of a request's tool calls, and its results as (id, text), in any of the formats."""
    calls, results = [], []
    for item in body.get("input") or body["messages"]:
        calls += [call["id"] for call in item.get("tool_calls", ())]
        for part in item["content"] if isinstance(item.get("content"), list) else [item]:
            if part.get("type") in ("tool_use", "function_call"):
                calls.append(part.get("call_id") or part["id"])
            elif id := part.get("tool_use_id") or part.get("call_id") or part.get("tool_call_id"):
                results.append((id, part.get("output") or part["content"]))
    return calls, results


def results(server):
    return [text for _, text in exchanges(server.requests[-1].json)[1]]


def check_rules(name, body):
    """What the vendor would answer with a 400."""
    calls, answers = exchanges(body)
    assert calls == [id for id, _ in answers]
    assert len(set(calls)) == len(calls)
    replies = [message for message in body.get("messages", ()) if message["role"] == "assistant"]
    if name == "anthropic":
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in calls)
        assert all(a["role"] != b["role"] for a, b in itertools.pairwise(body["messages"]))
    if name == "deepseek":
        assert all("reasoning_content" in message for message in replies)
    if name == "gemini":
        firsts = [message["tool_calls"][0] for message in replies if "tool_calls" in message]
        assert all(call["extra_content"]["google"]["thought_signature"] for call in firsts)


def ask(desk, stream):
    return ask_by("stream" if stream else "async", desk)


@each_vendor
@plain_and_streamed
async def test_every_call_is_answered_over_two_rounds_also_one_that_cannot_run(name, stream):
    vendor = VENDORS[name]
    replies = [vendor.calls(("refund", {}), PAY, ("pay", {})), vendor.calls(("pay", {"amount": 7})), "Done."]
    async with paying({name: replies}) as (desk, paid, server):
        assert (await ask(desk, stream), paid) == ("Done.", [5, 7])
    expected = "no tool 'refund'", "Paid 5.", "not valid", "Paid 7."
    for text, words in zip(results(server), expected, strict=True):
        assert words in text
    assert all("amount" in str(request.json["tools"]) for request in server.requests)


@each_vendor
@plain_and_streamed
async def test_a_structured_result_follows_the_tools(name, stream):
    async with paying({name: [VENDORS[name].calls(PAY), '{"name": "Ada", "age": 36}']}) as (desk, paid, _):
        person = (await collect(desk.growing("Who?")))[-1].value if stream else await desk.person("Who?")
    assert (person, paid) == (Person(name="Ada", age=36), [5])


@each_vendor
@plain_and_streamed
async def test_a_vendors_own_data_goes_back_to_it_unchanged(name, stream):
    async with paying({name: [VENDORS[name].calls(PAY, PAY), "Done."]}) as (desk, _, server):
        await ask(desk, stream)
    body = server.requests[1].json
    reply = (body.get("input") or body["messages"])[1]
    match name:
        case "anthropic":
            assert reply["content"][:2] == THINKING
        case "openai":
            assert (reply, body["store"]) == (REASONING, False)
        case "gemini":
            assert [call.get("extra_content") for call in reply["tool_calls"]] == [SIGNATURE, None]
        case "deepseek":
            assert reply["reasoning_content"] == PRIVATE
        case _:
            assert reply["reasoning_details"] == DETAILS


@plain_and_streamed
async def test_what_openai_says_before_a_call_goes_back_with_its_phase(stream):
    reply = wire.responses("One moment. ", calls=[("call_0", "pay", '{"amount": 5}')])
    reply.body["output"][0]["phase"] = "commentary"
    if stream:
        said = sse({"type": "response.output_text.delta", "delta": "One moment. "})
        added = sse({"type": "response.output_item.added", "item": reply.body["output"][0]})
        reply = Reply(parts=[added, said, sse({"type": "response.completed", "response": reply.body})])
    async with paying({"openai": [reply, "Done."]}) as (desk, _, server):
        assert await ask(desk, stream) == "Done."
    sent = server.requests[1].json["input"][1]
    assert (sent["phase"], sent["content"][0]["text"]) == ("commentary", "One moment. ")


@each_vendor
@plain_and_streamed
async def test_a_retry_sends_the_same_request_and_runs_nothing_again(name, stream):
    async with paying({name: [VENDORS[name].calls(PAY), error(503), "Done."]}) as (desk, paid, server):
        assert (await ask(with_options(desk, provider_retries=1), stream), paid) == ("Done.", [5])
    assert server.requests[1].body == server.requests[2].body


@pytest.mark.parametrize(
    ("name", "finish"), [("anthropic", "max_tokens"), ("openai", "max_output_tokens"), ("deepseek", "length")]
)
@plain_and_streamed
async def test_a_call_in_a_reply_that_was_cut_off_is_not_run(name, finish, stream):
    def cut(request):
        return answer(request, calls=[("a", "pay", '{"amount": 5}')], finish=finish)

    async with paying({name: [cut]}) as (desk, paid, _):
        with pytest.raises(TruncatedOutputError):
            await ask(desk, stream)
    assert paid == []


@each_vendor
async def test_a_stream_that_spoke_before_its_tool_call_can_still_fall_back(name):
    def speaks(request):
        return answer(request, "One moment. ", calls=[("a", "pay", '{"amount": 5}')])

    spare = "openai" if name == "anthropic" else "anthropic"
    async with paying({name: [speaks, error(503)], spare: ["Done."]}) as (desk, paid, _, _):
        assert (await ask(desk, stream=True), paid) == ("One moment. \n\nDone.", [5])


@each_vendor
async def test_what_is_said_before_a_tool_call_is_no_part_of_a_streamed_value(name):
    def speaks(request):
        return answer(request, "I will pay [5] first.", calls=[("a", "pay", '{"amount": 5}')])

    person = '{"name": "Ada", "age": 36}'
    async with paying({name: [speaks, f"[{person}]", speaks, person]}) as (desk, _, _):
        assert await collect(desk.people("Who?")) == [Person(name="Ada", age=36)]
        assert (await collect(desk.growing("Who?")))[-1].value == Person(name="Ada", age=36)


@each_pair
@plain_and_streamed
async def test_another_vendor_takes_over_in_the_middle_of_the_loop(first, second, stream):
    replies = {
        first: [VENDORS[first].calls(PAY), error(503), error(503)],
        second: [VENDORS[second].calls(PAY), "Done."],  # it asks for the same payment again
    }
    async with paying(replies) as (desk, paid, failing, spare):
        assert (await ask(desk, stream), paid) == ("Done.", [5])
    assert PRIVATE.encode() in failing.requests[1].body
    assert PRIVATE.encode() not in spare.requests[0].body
    assert spare.requests[1].body.count(PRIVATE.encode()) == (2 if second == "anthropic" else 1)  # its own
    assert results(spare) == ["Paid 5."] * 2


@each_pair
@plain_and_streamed
async def test_a_remembered_conversation_with_tool_calls_goes_on_at_another_vendor(first, second, stream):
    memory = MessageWindowChatMemory()
    for name, text in [(first, "Paid once."), (second, "Paid twice.")]:
        async with paying({name: [VENDORS[name].calls(PAY), text]}, memory=memory) as (desk, paid, server):
            assert (await ask(with_options(desk, conversation_id="c"), stream), paid) == (text, [5])
    assert b"Paid once." in server.requests[0].body
    assert PRIVATE.encode() not in server.requests[0].body
    assert results(server) == ["Paid 5."] * 2
