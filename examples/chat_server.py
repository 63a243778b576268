"""A chat server that streams remembered conversations, with a namespace and an allowance for each tenant.

    pip install fastapi uvicorn
    CHAT_KEYS='{"acme": "a long random key"}' uvicorn --app-dir examples chat_server:app

Open http://127.0.0.1:8000 and enter the key. CHAT_MODEL, CHAT_DATABASE and CHAT_TOKENS are optional.
"""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tramai import (
    Allowance,
    AllowanceExceededError,
    ConversationId,
    DeadlineExceededError,
    RefusalError,
    StoreError,
    Stream,
    TramaiEngine,
    TramaiError,
    TruncatedOutputError,
    ai_service,
    call_options,
    operation,
)
from tramai_memory import SqliteChatMemory

# An error's own text can name hosts and files, so the client gets one of these instead.
FAILURES = [
    (RequestValidationError, 422, 'Send {"text": "..."} with 1 to 10,000 characters.'),
    (AllowanceExceededError, 429, "Your allowance is used up."),
    (RefusalError, 422, "The model refused to answer."),
    (TruncatedOutputError, 502, "The reply grew too long, and was not kept."),
    (DeadlineExceededError, 504, "The model took too long."),
    (StoreError, 503, "The conversation could not be read or saved."),
    (Exception, 502, "The model failed to answer."),
]


@ai_service(system="You are a friendly assistant.", max_tokens=1000, deadline=300)
class Assistant(Protocol):
    @operation("{{ text }}")
    def chat(self, conversation: ConversationId, text: str) -> Stream[str]: ...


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
    with closing(SqliteChatMemory(os.environ.get("CHAT_DATABASE", "chat.db"))) as memory:
        async with TramaiEngine(model=os.environ.get("CHAT_MODEL", "local"), memory=memory) as engine:
            yield {"engine": engine, "assistant": engine.create(Assistant), "tenants": tenants}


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


def explain(error: Exception) -> tuple[int, dict[str, str]]:
    return next((status, {"detail": text}) for kind, status, text in FAILURES if isinstance(error, kind))


@app.exception_handler(RequestValidationError)
@app.exception_handler(TramaiError)
async def failed(_: Request, error: Exception) -> JSONResponse:
    status, body = explain(error)
    return JSONResponse(body, status)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


async def reply(
    request: Request,
    tenant: SignedIn,
    conversation: str,
    text: Annotated[str, Body(embed=True, min_length=1, max_length=10_000)],
) -> AsyncIterator[Stream[str]]:
    """The model's reply, which is closed when the response ends or the client leaves."""
    with call_options(namespace=tenant.name, allowance=tenant.allowance):
        stream = request.state.assistant.chat(conversation, text)

    async def close_on_disconnect() -> None:
        await request.receive()  # The body has been read, so a disconnect is all that can come.
        await stream.aclose()

    async with stream:
        watcher = asyncio.create_task(close_on_disconnect())
        try:
            yield stream
        finally:
            watcher.cancel()


@app.post("/conversations/{conversation}")
async def send(stream: Annotated[Stream[str], Depends(reply)]) -> StreamingResponse:
    """JSON lines: each piece as `text`, then `done`, or `detail` if the reply failed midway."""
    await stream.start()  # A failure up to here still gets its own status.

    async def lines() -> AsyncIterator[str]:
        try:
            async for piece in stream:
                yield json.dumps({"text": piece}) + "\n"
            yield json.dumps({"done": True}) + "\n"
        except TramaiError as error:
            yield json.dumps(explain(error)[1]) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/conversations/{conversation}")
async def history(request: Request, tenant: SignedIn, conversation: str) -> list[dict[str, str]]:
    with call_options(namespace=tenant.name):
        messages = await request.state.engine.history(conversation)
    return [{"role": each.role, "text": each.content} for each in messages if each.role != "tool"]


@app.delete("/conversations/{conversation}", status_code=204)
async def forget(request: Request, tenant: SignedIn, conversation: str) -> None:
    with call_options(namespace=tenant.name):
        await request.state.engine.forget(conversation)
