"""Gemini's own format, `generateContent`, which Vertex speaks too."""

from tramai.core.messages import ModelRequest
from tramai.providers.wire.common import Format
from tramai.providers.wire.gemini import reply, request
from tramai.providers.wire.gemini.names import model_path


def _path(asked: ModelRequest, stream: bool) -> str:
    return f"{model_path(asked.model)}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"


FORMAT = Format(
    name="Gemini",
    path=_path,
    stream_fields={},
    write=request.write,
    read=reply.read,
    assembler=reply.GeminiAssembler,
)
