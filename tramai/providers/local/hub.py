"""Fetches a model from Hugging Face."""

import json
import re
from collections.abc import Callable
from logging import ERROR
from pathlib import Path
from typing import TypeVar

from huggingface_hub import HfApi, errors, logging

from tramai.core.errors import ConfigurationError, ProviderError

T = TypeVar("T")

_USUAL_QUANTIZATIONS = ("Q4_K_M", "Q8_0")
_SOURCES = {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"}
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|-\d{5}-of-\d{5}\.gguf$")


def fetch(model: str, folder: Path) -> Path:
    """A GGUF file in `folder` for `owner/model` or `owner/model:QUANTIZATION`."""
    from tramai.providers.local import convert  # needs the extra `local`, which `download` does not

    repository, _, quantization = model.partition(":")

    def get(name: str) -> Path:
        return download(model, name, folder)

    names = _ask(model, lambda: HfApi().list_repo_files(repository))
    ready = [name for name in names if name.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(name)]
    if ready or quantization:
        return get(_choose(repository, ready, quantization))
    if missing := _SOURCES - set(names):
        raise convert.unsupported(model, f"it has no {' or '.join(sorted(missing))}")
    try:
        config = json.loads(get("config.json").read_bytes())
        convert.check_architecture(model, config)
        tokenizer = json.loads(get("tokenizer.json").read_bytes())
        convert.check_tokenizer(model, tokenizer, json.loads(get("tokenizer_config.json").read_bytes()))
        convert.convert(config, tokenizer, get("model.safetensors"), folder / "model.gguf")
    except convert.MALFORMED as error:
        raise convert.unsupported(model, f"its files are not as expected ({error!r})") from error
    return folder / "model.gguf"


def download(model: str, name: str, folder: Path, revision: str | None = None) -> Path:
    """The file `name` of a model, in `folder`."""
    repository = model.partition(":")[0]
    return Path(
        _ask(model, lambda: HfApi().hf_hub_download(repository, name, local_dir=folder, revision=revision))
    )


def _choose(repository: str, names: list[str], quantization: str) -> str:
    for wanted in [quantization] if quantization else _USUAL_QUANTIZATIONS:
        for name in names:
            if re.search(rf"(^|[-_./]){re.escape(wanted)}\.gguf$", name, re.IGNORECASE):
                return name
    if len(names) == 1 and not quantization:
        return names[0]
    raise ConfigurationError(
        f"Cannot choose a GGUF file of {repository!r}, which has {', '.join(names) or 'none'}. "
        f"Name one by the end of its name, as in '{repository}:Q8_0'."
    )


def _ask(model: str, request: Callable[[], T]) -> T:
    """Make a request to the hub without its notices on stderr, and translate its errors."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(max(verbosity, ERROR))
    try:
        return request()
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ConfigurationError(
            f"Hugging Face has no model {model!r} that you may read. Check the name (owner/model), "
            "or set HF_TOKEN if it is private or gated. A file's path must end in .gguf."
        ) from error
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise ProviderError(
            f"Cannot download {model!r} from Hugging Face: {error} "
            "(The first use of a model needs the network. Without one, name a GGUF file, or copy the "
            "cache folder from another machine.)"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
