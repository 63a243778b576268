"""Recognises llama-server behind a URL, whose grammar for a schema would change the answer.

For `format: date-time` it forces a time zone, and it cannot compile most patterns.
"""

import asyncio
import contextlib
import re
from dataclasses import replace

from pydantic_core import to_json

from tramai.core.errors import ProviderError
from tramai.core.messages import ModelRequest
from tramai.providers.http.transport import MAX_ERROR_BODY, Incoming, Transport

_PROBE_SECONDS = 5.0
_MISREAD = re.compile(rb'"(format|pattern)":"')


def would_misread(request: ModelRequest) -> bool:
    output = request.output_schema
    return output is not None and output.native and bool(_MISREAD.search(to_json(output.schema)))


class LlamaServer:
    """A server is asked what it is only when a schema makes that matter, and no reply has shown it."""

    def __init__(self) -> None:
        self.is_found: bool | None = None

    def notice(self, incoming: Incoming) -> None:
        if not self.is_found and incoming.headers.get(b"server") == b"llama.cpp":
            self.is_found = True

    async def fitted(self, request: ModelRequest, transport: Transport, root: str) -> ModelRequest:
        """`request`, with its schema in the grammar's dialect if the server at `root` is llama-server."""
        if self.is_found is None and would_misread(request):
            await self._probe(transport, root)
        output = request.output_schema
        if not self.is_found or output is None or not output.native:
            return request
        from tramai_structured.strict import strict_form

        # That dialect keeps a schema's shape, so the reply is read as before.
        form = strict_form(dict(output.schema), "grammar")
        output = replace(output, schema=form.schema) if form else replace(output, native=False)
        return replace(request, output_schema=output)

    async def _probe(self, transport: Transport, root: str) -> None:
        # Whatever goes wrong, the request itself will report it if it matters.
        with contextlib.suppress(ProviderError, TimeoutError, *transport.errors):
            async with asyncio.timeout(_PROBE_SECONDS):
                if (incoming := await transport.get(f"{root}/props")) is None:
                    self.is_found = False  # until a reply's header says otherwise
                    return
                try:
                    self.notice(incoming)
                    body = await incoming.read(MAX_ERROR_BODY)
                finally:
                    await incoming.aclose()
            if incoming.status < 500 or incoming.status == 501:  # else a proxy whose server is not up yet
                self.is_found = self.is_found or b'"default_generation_settings"' in body
