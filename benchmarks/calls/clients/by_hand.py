"""What the two clients without a library share: the request's body, and JSON and pydantic for the reply."""

import json

from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, messages

HEADERS = {"authorization": f"Bearer {KEY}"}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "Invoice", "schema": Invoice.model_json_schema()}}


def body(prompt, **more):
    return {"model": MODEL, "messages": messages(prompt), **more}


def content(reply):
    return reply["choices"][0]["message"]["content"]


def piece(line):
    if not line.startswith("data: {"):
        return ""
    choices = json.loads(line[6:])["choices"]
    return choices[0]["delta"].get("content", "") if choices else ""


class ByHand:
    async def text(self, prompt):
        return content(await self.post(body(prompt)))

    async def structured(self, prompt):
        return Invoice.model_validate_json(content(await self.post(body(prompt, response_format=_FORMAT))))
