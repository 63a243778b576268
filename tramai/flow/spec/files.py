"""A definition in a file of JSON or YAML."""

import os
from pathlib import Path

from tramai.core.checks import described
from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai.flow.spec.document import MAX_SIZE, over

YAML_SUFFIXES = (".yaml", ".yml")


def read_file(path: str | os.PathLike[str]) -> object:
    """What `read_document` takes. The name's ending tells the two formats apart."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(f"from_file takes a path, not {described(path)}. Use from_spec for data.")
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read {os.fspath(path)!r:.200}: {error.strerror}. Name a file of JSON or YAML."
        ) from None
    if len(content) > MAX_SIZE:
        raise over(f"{MAX_SIZE:,} characters")
    if Path(path).suffix.lower() not in YAML_SUFFIXES:
        return content
    require("yaml", "A flow in YAML", "yaml")
    from tramai.flow.spec.yaml_text import parse_yaml

    if not isinstance(document := parse_yaml(content), tuple):
        raise ConfigurationError(
            f"{os.fspath(path)!r} must have the keys name, stages and routes at its top."
        )
    return document
