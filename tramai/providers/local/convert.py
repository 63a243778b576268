"""Turns a SmolLM2-style model in safetensors into an 8-bit GGUF file, without PyTorch."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from tramai.core.errors import ConfigurationError

# llama.cpp knows a tokenizer's splitting rules only by name. These are the ones that it calls "smollm".
_SMOLLM_SPLITTING = ["Digits", "ByteLevel"]
_STORAGE = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_QUANTIZED = gguf.GGMLQuantizationType.Q8_0

# What reading a damaged or unfamiliar source file raises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, gguf.QuantError)


def unsupported(name: str, reason: str) -> ConfigurationError:
    return ConfigurationError(
        f"Cannot convert {name!r}: {reason}. Only models built like SmolLM2 are converted. "
        "Name a GGUF file or a GGUF repository of this model instead."
    )


def check_architecture(name: str, config: dict[str, Any]) -> None:
    """Refuse a model that would be converted into one that computes something else."""
    if config.get("model_type") != "llama":
        raise unsupported(name, f"its architecture is {config.get('model_type')!r}")
    for feature in ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config"):
        if config.get(feature):
            raise unsupported(name, f"it uses {feature}")
    if "rope_theta" not in config:
        raise unsupported(name, "it states no rope_theta")


def check_tokenizer(name: str, tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if tokenizer["model"].get("type") != "BPE" or [step["type"] for step in steps] != _SMOLLM_SPLITTING:
        raise unsupported(name, "it has another kind of tokenizer")
    if "<|im_start|>" not in str(settings.get("chat_template")):
        raise unsupported(name, "it is not a chat model of the ChatML kind")


def convert(config: dict[str, Any], tokenizer: dict[str, Any], weights: Path, target: Path) -> None:
    """Write the GGUF file `target`."""
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(writer, config)
        _add_vocabulary(writer, config, tokenizer)
        writer.add_chat_template(Path(__file__).with_name("chat.jinja").read_text(encoding="utf-8"))
        _add_weights(writer, config, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    # The embedding table may have more rows than the tokenizer has tokens.
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(config["vocab_size"])]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, values in _read_tensors(weights):
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if name is None:
            raise ValueError(f"llama.cpp has no place for the tensor {source_name}")
        if name.endswith("attn_q.weight"):
            values = _interleave_halves(values, config["num_attention_heads"])
        elif name.endswith("attn_k.weight"):
            values = _interleave_halves(values, config["num_key_value_heads"])
        if values.ndim == 2:
            writer.add_tensor(name, gguf.quantize(values, _QUANTIZED), raw_dtype=_QUANTIZED)
        else:
            writer.add_tensor(name, values)


def _interleave_halves(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    first, second = np.split(np.arange(len(matrix)).reshape(heads, -1), 2, axis=1)
    return matrix[np.stack([first, second], axis=-1).ravel()]


def _read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """The safetensors package cannot give bfloat16 to NumPy, so the format is read here."""
    with path.open("rb") as file:
        index = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), path.stat().st_size)))
        index.pop("__metadata__", None)
        start = file.tell()
        for name, entry in tqdm(index.items(), desc="Converting", unit="tensor", disable=None, leave=False):
            file.seek(start + entry["data_offsets"][0])
            stored = np.fromfile(file, _STORAGE[entry["dtype"]], math.prod(entry["shape"]))
            if entry["dtype"] == "BF16":  # the upper half of a float32
                stored = (stored.astype(np.uint32) << 16).view(np.float32)
            yield name, stored.astype(np.float32, copy=False).reshape(entry["shape"])
