"""The files that users name."""

import os
from pathlib import Path

from tramai.core.errors import ConfigurationError


def given_path(keyword: str, value: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder, as in a store's path."""
    if not isinstance(value, str | os.PathLike):
        raise ConfigurationError(f"{keyword} must be a str or a Path, not {type(value).__name__}.")
    return Path(os.path.expanduser(value))
