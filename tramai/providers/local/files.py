"""Finds the files of a model, and keeps fetched models in the user's cache folder."""

import os
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

from tramai.core.errors import ConfigurationError
from tramai.providers.local.server import Server

# Raise this when the converter or the chat template changes, so that models are converted again.
_FORMAT = "v2"


def is_path(model: str) -> bool:
    return model.lower().endswith(".gguf") or model.startswith((".", "~")) or os.path.isabs(model)


def existing_file(model: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(model)))
    if not os.path.isfile(path):
        raise ConfigurationError(
            f"There is no GGUF file at {path}. Give the path of one, or a Hugging Face name (owner/model)."
        )
    return path


def check_name(model: str) -> None:
    if is_path(model):
        existing_file(model)
    elif not re.fullmatch(r"[^/:]+/[^/:]+(:.*)?", model):
        raise ConfigurationError(
            f"{model!r} does not name a local model. Give a Hugging Face name with its owner (owner/model), "
            "or the path of a .gguf file."
        )


def model_file(model: str) -> Path:
    """The GGUF file for a path or a Hugging Face name."""
    if is_path(model):
        return existing_file(model)
    return stored(model, f"{quote(model.replace('/', '--'), safe='')}.{_FORMAT}.gguf", partial(_build, model))


def stored(model: str, name: str, build: Callable[[Path], Path]) -> Path:
    """The file or folder `name` in the cache. If it is missing, `build` makes it inside an empty folder."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("TRAMAI_CACHE_DIR") or user_cache_path("tramai")).absolute() / "models"
    try:
        if not (folder / name).exists():
            _store(folder / name, build)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot store {model!r} in {folder}: {error}. Set TRAMAI_CACHE_DIR to use another folder."
        ) from error
    return folder / name


def _build(model: str, work: Path) -> Path:
    from tramai.providers.local.hub import fetch

    built = fetch(model, work)
    Server(built, context_size=256).stop()  # only a file that loads is kept
    return built


def _store(path: Path, build: Callable[[Path], Path]) -> None:
    """`path` appears whole or not at all."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    work = path.with_name("unfinished")
    # The system frees the lock when its holder is killed, and the next holder clears what that one left.
    with FileLock(path.with_name(".lock")):
        if path.exists():
            return
        shutil.rmtree(work, ignore_errors=True)
        try:
            work.mkdir()
            built = build(work)
            for each in filter(Path.is_file, [built, *built.rglob("*")]):
                with each.open("rb+") as file:
                    os.fsync(file.fileno())
            built.replace(path)
        finally:
            shutil.rmtree(work, ignore_errors=True)
