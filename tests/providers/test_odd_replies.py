"""Shapes that real servers send and other clients have misread."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support import server as build
from tests.support.providers import ask, each_api, plain_and_streamed, served_in_chunks
from tests.support.server import chat_chunk, sse
from tramai import ProviderError, Usage
from tramai.providers.http.sse import EventParser
from tramai.providers.think import ThinkFilter, strip_think

DONE = sse("[DONE]")


async def streamed(api, *chunks):
    async with served_in_chunks(api, chunks) as provider:
        return await ask(provider, stream=True)


async def built(api, stream, pieces=(), **options):
    if stream:
        return await streamed(api, *getattr(build, f"{api}_stream")(pieces, **options).parts)
    body = json.dumps(getattr(build, api)("".join(pieces), **options).body).encode()
    async with served_in_chunks(api, [body]) as provider:
        return await ask(provider)


def fragment(index=None, id=None, name=None, arguments=None, **more):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}
    return chat_chunk({"tool_calls": [{key: value for key, value in call.items() if value is not None}]})


A, B = '{"x":1}', '{"x":2}'
TWO_CALLS = {
    "interleaved": [(0, "a", "f"), (1, "b", "f"), (0, None, None, A), (1, None, None, B)],
    "all index 0": [(0, "a", "f"), (0, None, None, A), (0, "b", "f"), (0, None, None, B)],
    "index 0, interleaved by id": [(0, "a", "f"), (0, "b", "f"), (0, "a", None, A), (0, "b", None, B)],
    "no index": [(None, "a", "f", '{"x"'), (None, None, None, ":1}"), (None, "b", "f", B)],
    "index only at first": [(0, "a", "f"), (None, None, None, A), (1, "b", "f"), (None, None, None, B)],
    "no index or id": [(None, "", "f", A), (None, "", "f", B)],
    "one id, two indexes": [(0, "a", "f"), (1, "a", "f"), (0, "a", None, A), (1, "a", None, B)],
    "one id, index 0": [(0, "a", "f"), (0, None, None, A), (0, "a", "f"), (0, None, None, B)],
    "name repeated": [(0, "a", "f", '{"x"'), (0, "a", "f", ":1}"), (0, "a", "f", ""), (1, "b", "f", B)],
    "a new id for each piece": [(0, "a", "f"), (0, "z", "", A), (1, "b", "f"), (1, "y", "", B)],
    "name comes late": [(0, "a"), (0, None, "f", A), (1, "b"), (1, None, "f", B)],
    "arguments as objects": [(0, "a", "f", {"x": 1}), (1, "b", "f", {"x": 2})],
}


@pytest.mark.parametrize("fragments", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_parallel_streamed_calls_are_told_apart(fragments):
    response = await streamed("chat", *(fragment(*each) for each in fragments), chat_chunk({}, "stop"), DONE)
    assert [(call.name, call.arguments) for call in response.tool_calls] == [("f", A), ("f", B)]
    assert len({call.id for call in response.tool_calls} - {""}) == 2
    assert response.finish_reason == "tool_calls"


@each_api
@plain_and_streamed
async def test_empty_and_reused_call_ids_are_replaced(api, stream):
    response = await built(api, stream, calls=[("a", "f", A), ("a", "f", B), ("", "g", A), (None, "h", A)])
    assert response.tool_calls[0].id == "a"
    assert len({call.id for call in response.tool_calls if call.id}) == 4


@pytest.mark.parametrize("api", ["chat", "responses"])
@plain_and_streamed
@pytest.mark.parametrize("arguments", ["", " ", None, "null"])
async def test_empty_arguments_are_an_empty_object(api, stream, arguments):
    assert (await built(api, stream, calls=[("a", "f", arguments)])).tool_calls[0].arguments == "{}"


@plain_and_streamed
@pytest.mark.parametrize(
    ("api", "reason", "finish"),
    [
        ("chat", "stop", "tool_calls"),
        ("chat", "length", "length"),
        ("chat", "model_length", "length"),
        ("chat", "content_filter", "refusal"),
        ("responses", "max_output_tokens", "length"),
        ("responses", "reasoning_deadline_exceeded", "length"),
        ("responses", "content_filter", "refusal"),
        ("messages", "end_turn", "tool_calls"),
        ("messages", "max_tokens", "length"),
        ("messages", "model_context_window_exceeded", "length"),
        ("messages", "pause_turn", "length"),
        ("messages", "refusal", "refusal"),
    ],
)
async def test_the_finish_reason_of_a_turn_that_calls_tools(api, stream, reason, finish):
    assert (await built(api, stream, ["Hi"], calls=[("a", "f", A)], finish=reason)).finish_reason == finish


@plain_and_streamed
@pytest.mark.parametrize(
    ("api", "reason"),
    [("chat", "error"), ("chat", "insufficient_system_resource"), ("messages", "schema_enforcement_failed")],
)
async def test_a_reply_that_the_server_disowns_is_a_failure_with_its_usage(api, stream, reason):
    with pytest.raises(ProviderError) as caught:
        await built(api, stream, ["Hi"], finish=reason)
    assert (caught.value.retryable, caught.value.usage) == (True, Usage(10, 5))


async def test_a_later_chunk_does_not_undo_a_cut():
    response = await streamed("chat", chat_chunk({"content": "Hi"}, "length"), chat_chunk({}, "stop"), DONE)
    assert response.finish_reason == "length"


async def test_a_refusal_keeps_its_words():
    response = await streamed("chat", chat_chunk({"refusal": "I can"}), chat_chunk({"refusal": "not."}), DONE)
    assert (response.content, response.finish_reason) == ("I cannot.", "refusal")
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    response = await streamed(
        "responses", sse({"type": "response.completed", "response": {"output": [item]}})
    )
    assert (response.content, response.finish_reason) == ("No.", "refusal")


async def test_chunks_without_choices_and_other_choices_are_passed_over():
    other = sse({"choices": [{"index": 1, "delta": {"content": "no"}}]})
    usage = sse({"x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 9}}})
    response = await streamed("chat", sse({"choices": []}), chat_chunk({"content": "Hi"}), other, usage, DONE)
    assert (response.content, response.usage) == ("Hi", Usage(3, 6))


@each_api
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_line_separators_split_characters_and_comments_do_no_harm(api, newline):
    parts = getattr(build, f"{api}_stream")(["a\u2028b\x85", b": keep-alive\n\n", "é😀"]).parts
    body = (b"\xef\xbb\xbf" + b"".join(parts)).replace(b"\n", newline).rstrip()
    response = await streamed(api, *(body[i : i + 1] for i in range(len(body))))
    assert response.content == "a\u2028b\x85é😀"


@each_api
@plain_and_streamed
async def test_a_leading_think_block_is_dropped(api, stream):
    response = await built(api, stream, ["\n<th", "ink>hm</", "think>\n", "\nHi <think>x</think>"])
    assert response.content == "Hi <think>x</think>"
    assert (await built(api, stream, [" <th"])).content == " <th"


@each_api
@plain_and_streamed
async def test_missing_usage_is_none(api, stream):
    assert (await built(api, stream, ["Hi"], usage=None)).usage is None


async def test_cached_and_reasoning_tokens_are_counted():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    later = {"input_tokens": None, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 4}}
    response = await streamed(
        "messages",
        sse({"type": "message_start", "message": {"usage": usage}}),
        sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": later}),
        sse({"type": "message_stop"}),
    )
    assert response.usage == Usage(321, 7, cache_read_tokens=20, cache_write_tokens=300, reasoning_tokens=4)


@each_api
async def test_a_server_that_does_not_stream_is_still_read(api):
    assert (
        await streamed(api, json.dumps(getattr(build, api)("Hi").body, indent=1).encode())
    ).content == "Hi"


async def test_responses_pieces_are_checked_against_the_final_text():
    end = sse({"type": "response.completed", "response": build.responses("Hello").body})
    assert (await streamed("responses", end)).content == "Hello"
    with pytest.raises(ProviderError, match="do not add up"):
        await streamed("responses", sse({"type": "response.output_text.delta", "delta": "llo"}), end)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<th", "ink>", "</th", "<", " ", "\n", "a"])))
def test_a_think_block_is_dropped_wherever_the_pieces_are_cut(pieces):
    whole, think = "".join(pieces), ThinkFilter()
    assume(whole.lstrip().startswith("<think>") or "</think>" not in whole)
    undecided = "<think>".startswith(whole.lstrip())
    assert "".join(map(think.feed, pieces)) == ("" if undecided else strip_think(whole))


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([b"data:", b"event: error", b"da", b"ta: x", b":", b"\r", b"\n", b"\n\n", b""]))
)
def test_events_do_not_depend_on_where_reads_end(chunks):
    parser = EventParser()
    assert [event for chunk in chunks for event in parser.feed(chunk)] == EventParser().feed(b"".join(chunks))


@plain_and_streamed
@pytest.mark.parametrize("reason", ["pause_turn", "server_timeout", "compaction"])
async def test_a_paused_turn_is_not_a_whole_answer(stream, reason):
    assert (await built("messages", stream, ["So far"], finish=reason)).finish_reason == "length"


@pytest.mark.parametrize(("last", "total"), [(181, 181), (0, 5100), (None, 5100)])
async def test_a_zero_in_the_last_usage_counts_only_beside_an_input_count(last, total):
    first = {"input_tokens": 100, "cache_read_input_tokens": 5000, "output_tokens": 1}
    final = {"input_tokens": last, "cache_read_input_tokens": 0, "output_tokens": 8}
    summary = {"content": "Summary", "encrypted_content": "sealed"}
    events = [
        {"type": "message_start", "message": {"usage": first}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "compaction"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "compaction_delta", **summary}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": final},
        {"type": "message_stop"},
    ]
    response = await streamed("messages", *map(sse, events))
    assert (response.usage.input_tokens, response.usage.output_tokens) == (total, 8)
    assert response.provider_data == [{"type": "compaction", **summary}]


async def test_usage_inside_a_choice_is_read_and_later_zeros_do_not_undo_it():
    choice = {"delta": {"content": "Hi"}, "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    zeros = {"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    assert (await streamed("chat", sse({"choices": [choice]}), sse(zeros), DONE)).usage == Usage(3, 2)


async def test_a_call_that_the_last_event_leaves_out_is_kept():
    message = {"type": "message", "content": None}
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": A}
    events = [
        {"type": "response.output_text.delta", "delta": None},
        *({"type": "response.output_item.done", "item": item} for item in (message, call)),
        {"type": "response.completed", "response": {"output": [message]}},
    ]
    response = await streamed("responses", *map(sse, events))
    assert [(call.name, call.arguments) for call in response.tool_calls] == [("f", A)]
