"""Arguments as the model sees them."""

from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment


def as_text(value: Any) -> str:
    """Text stays as it is, and so does whatever JSON spells as a string. The rest becomes JSON."""
    if type(value) is str:
        return value
    if attachments_in(value):
        return "(attached)"
    try:
        encoded = to_json(value)
    except (PydanticSerializationError, ValueError) as error:
        raise ConfigurationError(
            f"A value of type {type(value).__name__} cannot be sent to a model ({error}). Pass text, "
            "a pydantic model, a dataclass or a collection of them, or a file as an Image or a Document."
        ) from None
    return str(from_json(encoded)) if encoded.startswith(b'"') else encoded.decode()


def attachments_in(value: Any) -> tuple[Attachment, ...]:
    """The attachments of an argument that is one, or a list of them."""
    if isinstance(value, Attachment):
        return (value,)
    if isinstance(value, list | tuple) and value and all(isinstance(each, Attachment) for each in value):
        return tuple(value)
    return ()
