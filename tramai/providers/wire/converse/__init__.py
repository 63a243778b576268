"""Converse, the format that Amazon Bedrock has for all its models."""

from urllib.parse import quote

from tramai.core.messages import ModelRequest
from tramai.providers.wire.common import Format
from tramai.providers.wire.converse import frames, reply, request


def _path(asked: ModelRequest, stream: bool) -> str:
    return f"/model/{quote(asked.model, safe='')}/{'converse-stream' if stream else 'converse'}"


FORMAT = Format(
    name="Converse",
    path=_path,
    stream_fields={},
    write=request.write,
    read=reply.read,
    assembler=reply.ConverseAssembler,
    framing=frames.FrameParser,
)
