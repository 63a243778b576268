"""Whatever goes wrong is a `ProviderError` that says whether to try again, and never shows the key."""

import copy
import gzip
import itertools
import json
import logging
import random
import threading
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import server as build
from tests.support.providers import KEY, ask, each_api, plain_and_streamed, provider_for, request
from tests.support.server import DROP, Reply, Server, answer, error, sse
from tramai import ProviderError, RefusalError
from tramai.providers import OllamaProvider
from tramai.providers.failures import from_status, retry_after
from tramai.providers.reading import StreamReading, read_body
from tramai.providers.secrets import SecretFilter, Secrets
from tramai.providers.wire import FORMATS


async def failure(reply, api="chat", stream=False, **options):
    with Server([reply]) as server, pytest.raises(ProviderError) as caught:
        await ask(provider_for(api, server.url, **options), stream=stream)
    return caught.value


@plain_and_streamed
@pytest.mark.parametrize("status", [400, 401, 404, 408, 409, 429, 498, 500, 529])
async def test_the_status_decides_on_a_retry(status, stream):
    caught = await failure(error(status, "Because.", headers={"retry-after": "2"}), stream=stream)
    assert (caught.status, caught.retryable, caught.retry_after) == (status, status >= 408, 2)
    assert "Because." in str(caught)


async def test_the_server_may_overrule_the_status():
    assert (await failure(error(400, headers={"x-should-retry": "true"}))).retryable
    assert not (await failure(error(503, headers={"x-should-retry": "false"}))).retryable
    assert (await failure(error(400, code="tool_use_failed"))).retryable


async def test_an_error_whose_body_breaks_off_keeps_its_status():
    assert (await failure(Reply(status=401, parts=["{", 0.02, DROP]))).status == 401


@pytest.mark.parametrize(
    "reply",
    [
        error(429, type="insufficient_quota"),
        error(429, code="project_spend_limit_exceeded"),
        error(429, details={"error_code": "enforced_spend_limit_reached"}),
        error(400, "Your credit balance is too low to access the API."),
        error(402),
        error(200, code=402),
    ],
)
async def test_being_out_of_quota_is_not_retryable(reply):
    caught = await failure(reply)
    assert (caught.out_of_quota, caught.retryable) == (True, False)


NOON = "Fri, 25 Dec 2026 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "Fri, 25 Dec 2026 12:00:07 GMT", "date": NOON}, 7),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        *[
            ({"retry-after": junk}, None)
            for junk in ("", "-1", "nan", "inf", "soon", "1 Jan 99999999999 1:1")
        ],
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


@each_api
@plain_and_streamed
async def test_junk_in_a_200_is_retryable(api, stream):
    shapes = ['{"choices": [{"message": {}}], "output": {}, "content": "x"}', '{"choices": []}']
    for body in ["", "null", "<html>", "[]", "{}", "7", b"\xff", "[" * 100_000, "data: [DONE]\n\n", *shapes]:
        assert (await failure(Reply(body), api, stream)).retryable, body


@each_api
@pytest.mark.parametrize("tail", [[], [DROP], [b"data: {oops\n\n"], [b"event: error\ndata: {}\n\n"]])
async def test_a_stream_that_breaks_gives_its_text_once_and_then_fails(api, tail):
    pieces, got_text = [], threading.Event()
    gate = [got_text] if DROP in tail else []  # A dropped connection takes unread bytes with it.
    reply = getattr(build, f"{api}_stream")(["Hi", *gate, *tail], end=False)
    with Server([reply]) as server, pytest.raises(ProviderError) as caught:
        async for piece in provider_for(api, server.url).stream(request()):
            pieces.append(piece)
            if piece:
                got_text.set()
    assert ("".join(pieces), caught.value.retryable) == ("Hi", True)


@pytest.mark.parametrize(
    ("api", "event", "retryable"),
    [
        ("chat", {"error": {"message": "Why", "code": 502}}, True),
        ("chat", {"error": {"message": "Why", "code": 400}}, False),
        ("chat", {"error": "Why"}, True),
        ("chat", {"choices": [{"error": {"message": "Why"}, "finish_reason": "error"}]}, True),
        ("responses", {"type": "error", "code": "server_error", "message": "Why"}, True),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "Why"}}},
            False,
        ),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Why"}}, True),
        ("messages", {"type": "error", "error": {"type": "invalid_request_error", "message": "Why"}}, False),
    ],
)
async def test_an_error_inside_a_200(api, event, retryable):
    for reply, stream in [(Reply(parts=[sse(event)]), True), (Reply(event.get("response", event)), False)]:
        caught = await failure(reply, api, stream)
        assert caught.retryable is retryable
        assert "error: Why" in str(caught)


async def test_geminis_errors_come_in_a_list():
    caught = await failure(Reply([{"error": {"message": "Why", "status": "INVALID_ARGUMENT"}}], 400))
    assert str(caught) == "HTTP 400: Why (invalid_argument)"


@each_api
def test_a_damaged_reply_raises_nothing_but_a_provider_error(api):
    def damaged(value):
        value = place = [copy.deepcopy(value)]
        key = 0
        while isinstance(place[key], dict | list) and place[key] and generator.random() < 0.85:
            place = place[key]
            key = generator.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = generator.choice([None, 1, -1.5, True, "", "x", [], [1], {}, {"a": 1}])
        return value[0]

    def read_stream():
        reading, spoiled = StreamReading(FORMATS[api], Secrets([KEY])), generator.choice(parts[:-1])
        for part in parts:
            if not reading.over:
                reading.feed(
                    sse(damaged(json.loads(part.partition(b"data:")[2]))) if part is spoiled else part
                )
        return reading.finish()[1]

    def read_plain():
        return read_body(FORMATS[api], json.dumps(damaged(body)).encode(), Secrets([KEY]))

    generator, calls = random.Random(0), [("a", "f", "{}")]
    body, parts = (
        getattr(build, api)("Hi", calls=calls).body,
        getattr(build, f"{api}_stream")(["Hi"], calls=calls).parts,
    )
    for read in [read_plain, read_stream] * 1500:
        try:
            response = read()
        except ProviderError:
            continue
        texts = [response.content, *(x for c in response.tool_calls for x in (c.id, c.name, c.arguments))]
        assert all(isinstance(text, str) for text in texts)


@plain_and_streamed
async def test_a_dropped_connection_is_retryable(stream):
    assert (await failure(DROP, stream=stream)).retryable


async def test_a_server_that_is_not_running_is_named_with_how_to_start_it():
    with Server() as server:
        pass
    with pytest.raises(ProviderError, match=f"{server.url}.*ollama serve") as caught:
        await ask(OllamaProvider(base_url=server.url))
    assert caught.value.retryable


async def test_a_redirect_is_not_followed():
    with Server() as elsewhere:
        caught = await failure(Reply(status=307, headers={"location": elsewhere.url}))
    assert (caught.status, caught.retryable, elsewhere.requests) == (307, False, [])


@plain_and_streamed
async def test_a_compressed_reply_is_read(stream):
    body = (
        b"".join(build.chat_stream(["Hi" * 99_999]).parts)
        if stream
        else json.dumps(build.chat("Hi" * 99_999).body).encode()
    )
    with Server([Reply(gzip.compress(body), headers={"content-encoding": "gzip"})]) as server:
        assert (await ask(provider_for("chat", server.url), stream=stream)).content == "Hi" * 99_999
    assert (await failure(Reply(body, headers={"content-encoding": "br"}), stream=stream)).retryable


@plain_and_streamed
async def test_a_reply_past_the_limit_is_refused(stream):
    start = build.chat_chunk({"content": "Hi"}) + b"data: "
    endless = Reply(parts=itertools.chain([start], itertools.repeat(b"x" * 2**20)))
    packed = Reply(gzip.compress(start + b"x" * 2**26, 1), headers={"content-encoding": "gzip"})
    for reply in (endless, packed):
        assert "limit of 32 MiB" in str(await failure(reply, stream=stream))


@each_api
@plain_and_streamed
async def test_an_echoed_key_is_in_no_error_traceback_or_log(api, stream, caplog):
    caplog.set_level(logging.DEBUG)
    for reply in [
        error(401, f"Bad key {KEY}"),
        error(200, f"Bad key {KEY}"),
        Reply("x" * 975 + KEY, 500),
        Reply(json.dumps({"echo": KEY}).replace("/", r"\/")),
        Reply(parts=[f"data: {KEY}\n\n"]),
        Reply(headers={f"bad header {KEY}": "x"}),
    ]:
        caught = await failure(reply, api, stream)
        frames = [frame for frame, _ in traceback.walk_tb(caught.__traceback__)][2:]
        seen = traceback.format_exception(caught), caught, vars(caught), [frame.f_locals for frame in frames]
        assert KEY[:12] not in repr(seen) + caplog.text
        assert caught.__context__ is None


async def test_credentials_in_a_url_are_sent_and_never_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with Server(lambda got: error(401, f"{got.path} {got.headers['authorization']} hunter22")) as server:
        provider = provider_for("chat", server.url.replace("//", "//me:hunter22@") + "/v1?key=opensesame")
        with pytest.raises(ProviderError) as caught:
            await ask(provider)
    assert server.requests[0].path == "/v1/chat/completions?key=opensesame"
    assert server.requests[0].headers["authorization"] == "Basic bWU6aHVudGVyMjI="
    shown = f"{caught.value} {provider!r} {provider.endpoint} {caplog.text}"
    assert not any(secret in shown for secret in ("hunter22", "opensesame", "bWU6"))


@each_api
@plain_and_streamed
async def test_an_echoed_key_is_in_no_reply_but_a_placeholder_may_be(api, stream):
    with Server(
        lambda got: answer(got, f"a test {KEY}", calls=[("a", "f", json.dumps({"k": KEY}))])
    ) as server:
        assert KEY not in repr(await ask(provider_for(api, server.url), stream=stream))
        assert "a test" in (await ask(provider_for(api, server.url, api_key="test"), stream=stream)).content


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([KEY, KEY[:1], KEY[1:], KEY[:9], KEY[9:], "s", "k", " "])))
def test_a_key_is_hidden_wherever_the_pieces_are_cut(pieces):
    secrets = Secrets([KEY])
    assert "".join(map(SecretFilter(secrets).feed, [*pieces, "."])) == secrets.hide_in_reply(
        "".join(pieces) + "."
    )


def test_a_request_too_large_is_known_behind_a_gateway():
    body = {"message": "Provider returned error", "metadata": {"raw": "Request too large for gpt-4o"}}
    assert not from_status(429, {}, json.dumps({"error": body}).encode(), "").retryable


def test_bedrocks_filter_is_a_refusal():
    body = b'{"message": "This request has been blocked by our content filters."}'
    assert isinstance(from_status(400, {}, body, ""), RefusalError)
