"""The built-in embedding model: all-MiniLM-L6-v2 in 8 bits, run by ONNX Runtime in this process."""

import hashlib
import shutil
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from tramai.concurrency.bounded_threads import in_bounded_thread
from tramai.concurrency.forks import PerProcess
from tramai.concurrency.threads import in_thread
from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ConfigurationError, ContextWindowError, ProviderError
from tramai.core.extras import require
from tramai.core.messages import ModelRequest
from tramai.core.usage import Usage
from tramai.providers.local.files import stored
from tramai.providers.request_guard import guard_request

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MODEL = "all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # pinned, since stored vectors fit no other
_REPOSITORY = f"Xenova/{MODEL}"
_WEIGHTS, _TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"
_SHA256 = {
    _WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    _TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
}
_MODULES = ("onnxruntime", "tokenizers", "numpy", "huggingface_hub", "filelock", "platformdirs")
_MOST_TOKENS = 512
_MOST_CHARACTERS = _MOST_TOKENS * 64  # more are refused without being read


class Encoder:
    """The loaded model. Any number of threads may use it at once."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        if not _is_whole(folder):
            raise ConfigurationError(f"The model in {folder} is damaged. Delete it to download it again.")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # One text is too little work to share among threads, and with none of its own it survives a fork.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(folder / _WEIGHTS, options, ["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()

    def encode(self, text: str) -> "tuple[NDArray[np.float32], int]":
        """A vector of length 1, and the text's tokens.

        Texts are never batched: the model quantises over its whole input, so one would change another.
        """
        import numpy as np

        ids = []
        if len(text) <= _MOST_CHARACTERS:
            ids = self._tokenizer.encode(text, padding=None, truncation=None, encode_special_tokens=True).ids
        if not 0 < len(ids) <= _MOST_TOKENS:
            raise ContextWindowError(
                f"A text of {len(text):,} characters is over the {_MOST_TOKENS} tokens that {MODEL} reads. "
                "Split it into passages, or name another embedding model.",
                status=400,
            )
        tokens = np.array([ids], dtype=np.int64)
        ones, zeros = np.ones_like(tokens), np.zeros_like(tokens)
        states = self._session.run(
            None, {"input_ids": tokens, "attention_mask": ones, "token_type_ids": zeros}
        )
        mean = states[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean), len(ids)


_LOADING: PerProcess[threading.Lock] = PerProcess(threading.Lock)
_LOADED: list[Encoder] = []  # at most one, which all engines share


async def encoder() -> Encoder:
    """The model, downloaded and loaded as far as that is still to do."""
    guard_request(None)
    return _LOADED[0] if _LOADED else await in_thread(_load)


def _load() -> Encoder:
    with _LOADING.get():
        if not _LOADED:
            _LOADED.append(Encoder(stored(MODEL, f"{MODEL}.{REVISION[:8]}", _fetch)))
        return _LOADED[0]


def _fetch(work: Path) -> Path:
    from tramai.providers.local.hub import download

    folder = work / "model"
    for name in _SHA256:
        download(_REPOSITORY, name, folder, revision=REVISION)
    shutil.rmtree(folder / ".cache", ignore_errors=True)  # the hub's own notes
    if not _is_whole(folder):
        raise ProviderError(
            f"The download of {_REPOSITORY} is not the expected file. Try again, and check HF_ENDPOINT."
        )
    return folder


def _is_whole(folder: Path) -> bool:
    return all(
        (folder / name).is_file() and hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
        for name, digest in _SHA256.items()
    )


class LocalEmbedder:
    """The provider behind "local" in a method that returns an `Embedding`."""

    name = "local"
    endpoint = f"local {REVISION}"
    default_model = MODEL
    max_concurrency = 8
    # Small parts, since the work of one cannot be cancelled.
    _embedding_limits = EmbeddingLimits(texts=64, tokens=_MOST_CHARACTERS)

    def check(self, model: str) -> None:
        require("tuning", "The local embedding model", *_MODULES)
        if model.rpartition("/")[2] != MODEL:
            raise ConfigurationError(
                f'The only local embedding model is {MODEL}, not {model!r}. Write model="local" on the '
                "operation, or serve another with `llama-server --embeddings` and use OpenAIProvider."
            )

    async def prepare(self, model: str) -> None:
        await encoder()

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        model = await encoder()

        def embed() -> Vectors:
            encoded = [model.encode(each.content) for each in request.messages]
            usage = Usage(sum(tokens for _, tokens in encoded), 0)
            return Vectors([vector.tolist() for vector, _ in encoded], usage, MODEL)

        return await in_bounded_thread(model, embed)
