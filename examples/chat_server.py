"""A support agent that shows what its tools are doing, and asks a person before each refund.

Conversations and waiting refunds are in a SQLite file, so both outlast a restart. Each tenant has a
namespace and an allowance. From the project's folder:

    pip install ".[local]" fastapi uvicorn
    CHAT_KEYS='{"acme": "a long random key"}' uvicorn --app-dir examples chat_server:app

Open http://127.0.0.1:8000, enter the key, and ask "Please refund order 1042."

The default is a small local model, which is poor at calling tools. For a better one, set CHAT_MODEL, as in
CHAT_MODEL=openai:gpt-6-luna, with the vendor's key. CHAT_DATABASE and CHAT_TOKENS are optional too.
"""

import asyncio
import json
import logging
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tramai import (
    Allowance,
    AllowanceExceededError,
    ApprovalRequired,
    CallEvent,
    CallFinished,
    ConfigurationError,
    ContextWindowError,
    ConversationId,
    DeadlineExceededError,
    Private,
    ProviderError,
    RefusalError,
    Retracted,
    SideEffect,
    StoreError,
    Stream,
    Token,
    ToolContext,
    ToolError,
    ToolFinished,
    ToolLoopError,
    ToolStarted,
    TramaiEngine,
    TramaiError,
    TruncatedOutputError,
    ai_service,
    call_options,
    operation,
    resume,
    tool,
)
from tramai_memory import SqliteChatMemory

log = logging.getLogger("chat_server")

ORDERS = {
    1042: {"item": "Desk lamp", "paid": 80, "status": "delivered"},
    1043: {"item": "Notebook", "paid": 12, "status": "arrives on Tuesday"},
}
TABLES = """
CREATE TABLE IF NOT EXISTS refunds (tenant TEXT, number INT, key TEXT, PRIMARY KEY (tenant, number));
CREATE TABLE IF NOT EXISTS pauses (
    id TEXT PRIMARY KEY, tenant TEXT, conversation TEXT, text TEXT, calls TEXT, state TEXT, approved INT
);
"""
# An error's own text can name hosts and files, so it goes to the log, and the client gets one of these.
FAILURES = [
    (AllowanceExceededError, 429, "Your allowance is used up."),
    (RefusalError, 422, "The model refused to answer."),
    (ContextWindowError, 422, "That message is too long for the model. Shorten it."),
    (TruncatedOutputError, 502, "The reply grew too long, and was not kept."),
    (ToolLoopError, 502, "The model kept using tools, and gave no answer."),
    (DeadlineExceededError, 504, "The model took too long."),
    (StoreError | sqlite3.Error, 503, "The conversation could not be read or saved."),
    (ConfigurationError, 500, "The server is set up wrongly. Its log says how."),
    (Exception, 502, "The model failed to answer. The server's log says why."),
]
VENDOR_FAILURES: list[tuple[Callable[[ProviderError], bool], str]] = [
    (lambda e: e.status in (401, 403), "The model's vendor refused the server's API key."),
    (lambda e: e.status == 404, "The model's vendor does not know the model. Check CHAT_MODEL."),
    (lambda e: e.out_of_quota, "The server's account with the model's vendor is out of credit."),
    (lambda e: e.status in (429, 503, 529), "The model is busy. Try again in a moment."),
    (lambda e: e.status is None and e.retryable, "The connection to the model failed. Try again."),
]


class Shop:
    """The application's own tables, in the file that also has the conversations."""

    def __init__(self, path: str) -> None:
        self._path = path
        with closing(sqlite3.connect(path)) as database:
            database.executescript(TABLES)

    async def query(self, statement: str, *values: object) -> list[Any]:
        def run() -> list[Any]:
            with closing(sqlite3.connect(self._path)) as database, database:
                return database.execute(statement, values).fetchall()

        return await asyncio.to_thread(run)


@tool(side_effect=SideEffect.READ_ONLY)
async def find_order(number: int, shop: Private[Shop], context: ToolContext) -> dict[str, object]:
    """Look up an order by the number on its receipt."""
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}.")
    refunds = await shop.query(
        "SELECT 1 FROM refunds WHERE tenant = ? AND number = ?", context.namespace, number
    )
    return {**ORDERS[number], "refunded": bool(refunds)}


@tool(side_effect=SideEffect.WRITE, needs_approval=True)
async def refund(number: int, shop: Private[Shop], context: ToolContext) -> str:
    """Refund an order in full."""
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}.")
    # A resume that failed may be tried again. It has the same key then, so the money goes out once.
    [(key,)] = await shop.query(
        "INSERT INTO refunds VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET key = key RETURNING key",
        *(context.namespace, number, context.idempotency_key),
    )
    if key != context.idempotency_key:
        raise ToolError(f"Order {number} was refunded earlier.")
    return f"Refunded ${ORDERS[number]['paid']} for order {number}."


@ai_service(
    system="You are a shop's support agent. Look an order up before you refund it.",
    max_tokens=1000,
    deadline=300,
)
class Support(Protocol):
    @operation("{{ text }}", tools=[find_order, refund])
    def chat(
        self, conversation: ConversationId, text: str, shop: Private[Shop]
    ) -> Stream[CallEvent[str]]: ...


@dataclass(frozen=True)
class Tenant:
    name: str
    key: str
    allowance: Allowance  # counted in this process, from its start


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
    if "CHAT_KEYS" not in os.environ:
        raise RuntimeError("""Set CHAT_KEYS to each tenant's key, as in '{"acme": "a long random key"}'.""")
    keys, tokens = json.loads(os.environ["CHAT_KEYS"]), int(os.environ.get("CHAT_TOKENS", 100_000))
    tenants = [Tenant(name, key, Allowance(tokens=tokens)) for name, key in keys.items()]
    path = os.environ.get("CHAT_DATABASE", "chat.db")
    with closing(SqliteChatMemory(path)) as memory:
        async with TramaiEngine(model=os.environ.get("CHAT_MODEL", "local"), memory=memory) as engine:
            support = engine.create(Support)
            yield {
                "engine": engine,
                "support": support,
                "tenants": tenants,
                "shop": Shop(path),
                "resuming": set(),
            }


app = FastAPI(lifespan=lifespan)


async def signed_in(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> Tenant:
    tenants: list[Tenant] = request.state.tenants
    for tenant in tenants:
        if secrets.compare_digest(bearer.credentials.encode(), tenant.key.encode()):
            return tenant
    raise HTTPException(401, "That key is not known.", {"WWW-Authenticate": "Bearer"})


SignedIn = Annotated[Tenant, Depends(signed_in)]


def report(error: Exception) -> tuple[int, dict[str, str]]:
    """Log a failure, and give the status and the words for the client."""
    log.warning("A request failed with %s: %s", type(error).__name__, error)
    status, text = next((status, text) for kind, status, text in FAILURES if isinstance(error, kind))
    if isinstance(error, ProviderError) and status == 502:
        text = next((text for applies, text in VENDOR_FAILURES if applies(error)), text)
    return status, {"detail": text}


@app.exception_handler(TramaiError)
@app.exception_handler(sqlite3.Error)
async def failed(_: Request, error: Exception) -> JSONResponse:
    status, body = report(error)
    return JSONResponse(body, status)


@app.exception_handler(RequestValidationError)
async def invalid(_: Request, error: Exception) -> JSONResponse:
    text = 'Send {"text": "..."} with 1 to 10,000 characters, or for an approval {"approved": true} or false.'
    return JSONResponse({"detail": text}, 422)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


@dataclass(frozen=True)
class Reply:
    """A call that is under way. `pause` is the id of the approval that it goes on from, if any."""

    stream: Stream[CallEvent[str]]
    shop: Shop
    tenant: str
    conversation: str
    text: str
    pause: str | None = None

    async def respond(self) -> StreamingResponse:
        """JSON lines: `text`, `tool` and `retracted` as they happen, then `done`, `approval` or `detail`."""
        lines = self._lines()
        first = await anext(lines)  # A failure up to here still gets its own status.

        async def body() -> AsyncIterator[str]:
            yield json.dumps(first) + "\n"
            try:
                async for line in lines:
                    yield json.dumps(line) + "\n"
            except (TramaiError, sqlite3.Error) as error:
                yield json.dumps(report(error)[1]) + "\n"

        return StreamingResponse(body(), media_type="application/x-ndjson")

    async def _lines(self) -> AsyncIterator[dict[str, object]]:
        try:
            async for event in self.stream:
                match event:
                    case Token(text):
                        yield {"text": text}
                    case ToolStarted(call):
                        yield {"tool": asdict(call), "outcome": "running"}
                    case ToolFinished(call, outcome):
                        yield {"tool": asdict(call), "outcome": outcome}
                    case Retracted():
                        yield {"retracted": True}
                    case CallFinished():
                        await self._drop_pause()
                        yield {"done": True}
                        return
                    case _:
                        pass
            yield {"detail": "The reply was stopped."}
        except ApprovalRequired as paused:
            # The state stays here. Whoever has it can run any tool, so the client gets only an id.
            id, calls = secrets.token_urlsafe(), [asdict(call) for call in paused.calls]
            row = id, self.tenant, self.conversation, self.text, json.dumps(calls), paused.state
            await self.shop.query("INSERT INTO pauses VALUES (?, ?, ?, ?, ?, ?, NULL)", *row)
            await self._drop_pause()
            yield {"approval": {"id": id, "calls": calls, "approved": None}}

    async def _drop_pause(self) -> None:
        if self.pause is not None:
            await self.shop.query("DELETE FROM pauses WHERE id = ?", self.pause)


@asynccontextmanager
async def while_connected(request: Request, stream: Stream[Any]) -> AsyncIterator[None]:
    """Close `stream` when the response ends or the client leaves, as it does at Stop."""

    async def close_on_disconnect() -> None:
        await request.receive()  # The body has been read, so a disconnect is all that can come.
        await stream.aclose()

    async with stream:
        watcher = asyncio.create_task(close_on_disconnect())
        try:
            yield
        finally:
            watcher.cancel()


async def waiting(shop: Shop, tenant: Tenant, conversation: str) -> list[Any]:
    query = "SELECT id, text, calls, approved FROM pauses WHERE tenant = ? AND conversation = ?"
    return await shop.query(query, tenant.name, conversation)


async def new_reply(
    request: Request,
    tenant: SignedIn,
    conversation: str,
    text: Annotated[str, Body(embed=True, min_length=1, max_length=10_000)],
) -> AsyncIterator[Reply]:
    shop = request.state.shop
    if await waiting(shop, tenant, conversation):
        raise HTTPException(409, "A refund waits for approval. Answer that first.")
    with call_options(namespace=tenant.name, allowance=tenant.allowance):
        stream = request.state.support.chat(conversation, text, shop)
    async with while_connected(request, stream):
        yield Reply(stream, shop, tenant.name, conversation, text)


async def resumed_reply(
    request: Request,
    tenant: SignedIn,
    conversation: str,
    id: str,
    approved: Annotated[bool, Body(embed=True, strict=True)],
) -> AsyncIterator[Reply]:
    """The first answer stands. A pause is kept until its turn ends, so a failed reply can be tried again."""
    shop, resuming = request.state.shop, request.state.resuming
    if id in resuming:
        raise HTTPException(409, "That approval is being answered.")
    resuming.add(id)
    try:
        rows = await shop.query(
            "UPDATE pauses SET approved = ? WHERE id = ? AND tenant = ? AND conversation = ?"
            " AND approved IS NOT ? RETURNING text, calls, state",
            *(approved, id, tenant.name, conversation, not approved),
        )
        if not rows:
            raise HTTPException(409, "That approval was already answered.")
        [(text, calls, state)] = rows
        answers = {call["id"]: approved for call in json.loads(calls)}
        with call_options(namespace=tenant.name, allowance=tenant.allowance):
            stream = resume(request.state.support.chat, state, answers, shop=shop)
        async with while_connected(request, stream):
            yield Reply(stream, shop, tenant.name, conversation, text, id)
    finally:
        resuming.discard(id)


@app.post("/conversations/{conversation}")
async def send(reply: Annotated[Reply, Depends(new_reply)]) -> StreamingResponse:
    return await reply.respond()


@app.post("/conversations/{conversation}/approvals/{id}")
async def answer(reply: Annotated[Reply, Depends(resumed_reply)]) -> StreamingResponse:
    return await reply.respond()


@app.get("/conversations/{conversation}")
async def history(request: Request, tenant: SignedIn, conversation: str) -> list[dict[str, object]]:
    """The stored turns, then any that waits for approval."""
    with call_options(namespace=tenant.name):
        messages = await request.state.engine.history(conversation)
    entries: list[dict[str, object]] = []
    calls: dict[str | None, object] = {}
    for each in messages:
        calls |= {call.id: asdict(call) for call in each.tool_calls}
        if each.role == "tool":
            entries.append(
                {"tool": calls[each.tool_call_id], "outcome": "unfinished" if each.is_error else "ok"}
            )
        elif each.content:
            entries.append({"role": each.role, "text": each.content})
    for id, text, asked, approved in await waiting(request.state.shop, tenant, conversation):
        approval = {
            "id": id,
            "calls": json.loads(asked),
            "approved": None if approved is None else bool(approved),
        }
        entries += [{"role": "user", "text": text}, {"approval": approval}]
    return entries


@app.delete("/conversations/{conversation}", status_code=204)
async def forget(request: Request, tenant: SignedIn, conversation: str) -> None:
    await request.state.shop.query(
        "DELETE FROM pauses WHERE tenant = ? AND conversation = ?", tenant.name, conversation
    )
    with call_options(namespace=tenant.name):
        await request.state.engine.forget(conversation)
