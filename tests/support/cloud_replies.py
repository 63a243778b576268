"""Replies in Gemini's and Bedrock's formats, and each vendor's own check of a request."""

import json
import struct
import zlib

from tests.support.server import Reply


def gemini(*parts, finish="STOP", **candidate):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate |= {"content": {"role": "model", "parts": parts}} | ({"finishReason": finish} if finish else {})
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 3}}


def gemini_stream(*events):
    return Reply(parts=[f"data: {json.dumps(event)}\r\n\r\n" for event in events])


def converse(*blocks, stop="end_turn", **more):
    blocks = [{"text": block} if isinstance(block, str) else block for block in blocks]
    message = {"role": "assistant", "content": blocks}
    return {
        "output": {"message": message},
        "stopReason": stop,
        "usage": {"inputTokens": 5, "outputTokens": 3},
        **more,
    }


def frame(kind, payload):
    sort = "exception" if kind.endswith("Exception") else "event"
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in {f":{sort}-type": kind, ":message-type": sort}.items()
    )
    body = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = start + struct.pack(">I", zlib.crc32(start)) + headers + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def delta(index=0, **fields):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": fields})


def ending(stop="end_turn"):
    usage = {"inputTokens": 5, "outputTokens": 3}
    return frame("messageStop", {"stopReason": stop}) + frame("metadata", {"usage": usage})


def check_gemini(body):
    """google-genai's types refuse unknown fields."""
    from google.genai import types

    assert body.keys() <= {"contents", "systemInstruction", "tools", "generationConfig"}
    for content in [*body["contents"], body.get("systemInstruction", {})]:
        types.Content.model_validate_json(json.dumps(content))
    for tool in body.get("tools", ()):
        types.Tool.model_validate_json(json.dumps(tool))
    types.GenerationConfig.model_validate_json(json.dumps(body.get("generationConfig", {})))
    return body


def check_converse(body):
    import botocore.session
    from botocore.validate import validate_parameters

    operation = (
        botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
    )
    validate_parameters({"modelId": "m", **body}, operation.input_shape)
    roles = [message["role"] for message in body["messages"]]
    assert roles == (["user", "assistant"] * len(roles))[: len(roles)]
    return body
