"""Gemini in its own format."""

import contextlib
import json

import httpx
import pytest

from tests.support.cloud_replies import check_gemini, gemini, gemini_stream
from tests.support.providers import KEY, ask, request
from tests.support.server import Reply, Server
from tests.support.services import Desk, Person, ask_by
from tramai import (
    ConfigurationError,
    ContextWindowError,
    Document,
    Image,
    Message,
    ProviderError,
    Reasoning,
    RefusalError,
    ToolCall,
    TramaiEngine,
    with_options,
)
from tramai.providers import GoogleProvider

PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))
PDF = Document.from_bytes(b"%PDF-1.4", name="a.pdf")


@contextlib.asynccontextmanager
async def desk_at(server, model="gemini-3.8-flash", **options):
    async with TramaiEngine(GoogleProvider(api_key=KEY, base_url=server.url), model=model) as engine:
        yield with_options(engine.create(Desk), provider_retries=0, **options)


async def sent(*messages, **settings):
    with Server(Reply(gemini("ok"))) as server:
        async with contextlib.aclosing(GoogleProvider(api_key=KEY, base_url=server.url)) as provider:
            await ask(provider, *messages, **settings)
    return check_gemini(server.requests[0].json)


async def test_the_model_is_in_the_path_and_the_key_in_its_own_header():
    with Server([Reply(gemini("One")), gemini_stream(gemini("T", finish=None), gemini("wo"))]) as server:
        async with desk_at(server, "models/a/../b?c") as desk:
            assert [await ask_by(kind, desk) for kind in ("async", "stream")] == ["One", "Two"]
    path = "/v1beta/models/a%2F..%2Fb%3Fc:"
    assert [each.path for each in server.requests] == [
        f"{path}generateContent",
        f"{path}streamGenerateContent?alt=sse",
    ]
    assert (server.requests[0].headers["x-goog-api-key"], "authorization" in server.requests[0].headers) == (
        KEY,
        False,
    )


async def test_a_key_from_the_environment_goes_only_to_gemini_or_a_server_that_the_environment_names(
    monkeypatch,
):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    with Server(Reply(gemini("ok"))) as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        for source in (None, GoogleProvider(base_url=server.url)):
            async with TramaiEngine(source, model="google:m") as engine:
                await engine.create(Desk).ask("Hi")
    assert [each.headers.get("x-goog-api-key") for each in server.requests] == [KEY, None]


def test_a_missing_key_or_a_wrong_client_is_a_mistake(monkeypatch):
    for name in ("GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ConfigurationError, match="GEMINI_API_KEY"):
        TramaiEngine(model="google:m").create(Desk)
    with pytest.raises(ConfigurationError, match=r"httpx\.AsyncClient, not"):
        GoogleProvider(client=object())


async def test_at_vertex_the_users_client_signs_in():
    with Server(Reply({"error": {"message": f"Bad token {KEY}"}}, 401)) as server:
        async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, trust_env=False) as client:
            with pytest.raises(ProviderError, match=r"Bad token \[redacted\]"):
                await ask(
                    GoogleProvider(
                        base_url=f"{server.url}/v1beta1/projects/p/publishers/google", client=client
                    )
                )
    assert server.requests[0].path == "/v1beta1/projects/p/publishers/google/models/m:generateContent"


def find(order: int) -> str:
    """Look it up."""
    return f"Order {order} has shipped."


@pytest.mark.parametrize("kind", ["async", "stream"])
async def test_signatures_go_back_on_their_parts_and_results_share_a_turn(kind):
    first = {"functionCall": {"name": "find", "args": {"order": 1}, "id": "g1"}, "thoughtSignature": "c2ln"}
    second = {"functionCall": {"name": "find", "args": {"order": "x"}}}
    wrap = Reply if kind == "async" else gemini_stream
    with Server(
        [wrap(gemini({"text": "Hm", "thought": True}, first, second)), wrap(gemini("Done."))]
    ) as server:
        async with desk_at(server, tools=[find]) as desk:
            assert await ask_by(kind, desk) == "Done."
    _, said, results = check_gemini(server.requests[1].json)["contents"]
    assert said == {"role": "model", "parts": [first, second]}
    good, bad = (part["functionResponse"] for part in results["parts"])
    assert good == {"name": "find", "id": "g1", "response": {"output": "Order 1 has shipped."}}
    assert list(bad["response"]) == ["error"]


@pytest.mark.parametrize(("model", "signatures"), [("gemini-3.8-flash", 1), ("gemini-2.5-flash", 0)])
async def test_another_models_calls_get_the_stand_in_signature_and_files_follow_the_results(
    model, signatures
):
    calls = [ToolCall("a", "2fa", "{}"), ToolCall("b", "2fa", "not JSON")]
    results = [Message("tool", "x", tool_call_id=id, attachments=[PNG]) for id in "ab"]
    files = [
        PNG,
        PDF,
        Document.from_bytes(b"text", name="a.txt"),
        Image.from_url("https://example.com/a.png?x=1"),
    ]
    opening = [Message("system", "Be brief."), Message("user", "Hi", attachments=files)]
    body = await sent(*opening, Message("assistant", "", tool_calls=calls), *results, model=model)
    assert json.dumps(body).count("skip_thought_signature_validator") == signatures
    kinds = [[next(iter(part)) for part in each["parts"]] for each in body["contents"]]
    assert kinds[0] == ["inlineData", "inlineData", "text", "fileData", "text"]
    assert kinds[2:] == [["functionResponse"] * 2, ["inlineData"] * 2]
    assert body["contents"][1]["parts"][0]["functionCall"]["name"] == "fn__2fa"


@pytest.mark.parametrize(
    ("model", "tools", "native"),
    [("gemini-2.5-pro", [], True), ("gemini-2.5-pro", [find], False), ("gemini-3.8-flash", [find], True)],
)
async def test_the_schema_is_native_except_beside_tools_before_gemini_3(model, tools, native):
    with Server(Reply(gemini('{"name": "Ada", "age": 36}'))) as server:
        async with desk_at(server, model, tools=tools) as desk:
            assert await desk.person("Who?") == Person(name="Ada", age=36)
    body = check_gemini(server.requests[0].json)
    assert ("responseJsonSchema" in body.get("generationConfig", {}), "systemInstruction" in body) == (
        native,
        not native,
    )


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.0-flash", "high", None),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-2.5-pro", "high", {"thinkingBudget": 2000}),
        ("gemini-3-flash-preview", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "none", {"thinkingLevel": "LOW"}),
        ("gemini-4-argon", "medium", {"thinkingLevel": "MEDIUM"}),
    ],
)
async def test_reasoning_is_the_nearest_that_the_model_takes(model, effort, config):
    settings = (await sent(model=model, reasoning=effort, max_tokens=4000))["generationConfig"]
    assert (settings.get("thinkingConfig"), settings["maxOutputTokens"]) == (config, 4000)


async def test_thoughts_are_asked_for_and_streamed_as_reasoning():
    with Server(gemini_stream(gemini({"text": "Hm", "thought": True}, finish=None), gemini("Yes"))) as server:
        async with contextlib.aclosing(GoogleProvider(base_url=server.url)) as provider:
            pieces = [piece async for piece in provider.stream(request(show_reasoning=True)) if piece]
    assert pieces[:2] == [Reasoning("Hm"), "Yes"]
    assert check_gemini(server.requests[0].json)["generationConfig"] == {
        "thinkingConfig": {"includeThoughts": True}
    }


def refused(message, status, **more):
    return Reply({"error": {"code": status, "message": message, **more}}, status)


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (Reply(gemini(finish="SAFETY", finishMessage="Hate speech.")), RefusalError, "SAFETY: Hate speech"),
        (Reply({"promptFeedback": {"blockReason": "OTHER"}}), RefusalError, "OTHER"),
        (Reply(gemini("Half", finish="OTHER")), ProviderError, "OTHER"),
        (
            Reply(gemini(finish="MALFORMED_FUNCTION_CALL", finishMessage="print(x")),
            ProviderError,
            r"print\(x",
        ),
        (refused("The input token count exceeds the maximum.", 400), ContextWindowError, "token count"),
        (refused(f"Bad key {KEY}", 400), ProviderError, r"Bad key \[redacted\]"),
    ],
)
@pytest.mark.parametrize("kind", ["async", "stream"])
async def test_a_failure_says_why(kind, reply, error, words):
    with Server(gemini_stream(reply.body) if kind == "stream" and reply.status == 200 else reply) as server:
        async with desk_at(server) as desk:
            with pytest.raises(error, match=words):
                await ask_by(kind, desk)


async def test_searches_are_priced_and_another_tier_is_not():
    plain, priority = gemini("a"), gemini("a")
    priority["usageMetadata"]["trafficType"] = "ON_DEMAND_PRIORITY"
    searched = gemini("a", groundingMetadata={"webSearchQueries": ["x", "y"]})
    with Server(list(map(Reply, (plain, searched, priority)))) as server:
        async with desk_at(server) as desk:
            costs = [(await desk.reported("Hi")).report.cost for _ in range(3)]
    pytest.importorskip("genai_prices")
    assert 0 < costs[0] < 0.001 < costs[1]
    assert costs[2] is None


async def test_an_unspecified_tier_has_the_standard_price():
    pytest.importorskip("genai_prices")
    body = gemini("a")
    body["usageMetadata"] |= {"trafficType": "TRAFFIC_TYPE_UNSPECIFIED", "serviceTier": "unspecified"}
    with Server(Reply(body)) as server:
        async with desk_at(server) as desk:
            assert (await desk.reported("Hi")).report.cost > 0


async def test_a_stream_keeps_the_sources_of_every_event():
    def grounded(*names, finish=None):
        chunks = [{"web": {"uri": f"https://{name}.example"}} for name in names]
        return gemini("a", finish=finish, groundingMetadata={"groundingChunks": chunks})

    with Server(gemini_stream(grounded("a"), grounded("b"), grounded("b", "c", finish="STOP"))) as server:
        async with contextlib.aclosing(GoogleProvider(api_key=KEY, base_url=server.url)) as provider:
            *_, response = [each async for each in provider.stream(request())]
    assert [each.url for each in response.citations] == [f"https://{name}.example" for name in "abc"]
