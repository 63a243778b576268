"""The first use of a model, against a hub on loopback that serves a tiny model with random weights."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from tests.support.programs import run_python
from tests.support.server import HANG, Reply, Server

FETCH = """
import sys
from tramai import TramaiError
from tramai.providers.local.files import model_file
try:
    print(model_file(sys.argv[1]))
except TramaiError as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


def tiny_model(**changes):
    tokens = ["<|im_start|>", "<|im_end|>", *bytes_to_unicode().values(), "ab"]
    shapes = {"embed_tokens": (len(tokens), 32), "norm": (32,)}
    shapes |= {f"layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (32, 32) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (32, 32) for name in ("gate", "up", "down")}
    index, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(0).random(shape, np.float32).tobytes()
        offsets = [len(data), len(data) + len(values)]
        index[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    header = json.dumps(index).encode()
    config = {"model_type": "llama", "vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1}
    config |= {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 256}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 1e4}
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": ["a b"]},
        "added_tokens": [{"id": i, "content": tokens[i], "special": True} for i in (0, 1)],
    }
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b'{"chat_template": "<|im_start|>"}',
        "model.safetensors": len(header).to_bytes(8, "little") + header + data,
    }


class Hub(Server):
    def __init__(self, cache):
        super().__init__(self.reply)
        self.cache, self.files, self.stalls, self.stalled = cache, tiny_model(), False, threading.Event()

    def reply(self, request):
        if "/owner/tiny/" not in request.path:
            return Reply(status=404, headers={"x-error-code": "RepoNotFound"})
        if request.path.startswith("/api/"):
            return Reply([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.files])
        body = self.files[request.path.rpartition("/")[2]]
        headers = {"x-repo-commit": "0" * 40, "etag": hashlib.sha1(body).hexdigest()}
        headers |= {"content-length": len(body), "x-hf-warning": "Please sign in."}
        if self.stalls and request.path.endswith(".safetensors"):
            self.stalled.set()
            return HANG
        return Reply(body if request.method == "GET" else b"", headers=headers)

    @property
    def environment(self):
        own = {
            "TRAMAI_CACHE_DIR": str(self.cache),
            "HF_HOME": str(self.cache / "hub"),
            "HF_ENDPOINT": self.url,
        }
        return {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own

    def fetch(self, name="owner/tiny"):
        return run_python(FETCH, name, env=self.environment)

    def stored(self):
        return [path for path in (self.cache / "models").iterdir() if path.name != ".lock"]


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as hub:
        yield hub


def test_concurrent_first_runs_fetch_once_and_silently(hub):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(hub.fetch, ["owner/tiny"] * 2))
    (path,) = hub.stored()
    assert [(done.stdout.strip(), done.stderr) for done in runs] == [(str(path), "")] * 2
    assert sum(r.method == "GET" and r.path.endswith(".safetensors") for r in hub.requests) == 1


def test_a_killed_first_run_is_cleared_by_the_next(hub):
    hub.stalls = True
    with subprocess.Popen([sys.executable, "-c", FETCH, "owner/tiny"], env=hub.environment) as first:
        stalled = hub.stalled.wait(30)
        first.kill()
    assert stalled
    hub.stalls = False
    assert [hub.fetch().stdout.strip()] == [str(path) for path in hub.stored()]


def test_a_gguf_repository_gives_the_named_quantization(hub):
    hub.fetch()
    whole = hub.stored()[0].read_bytes()
    hub.files = {"tiny-Q2_K.gguf": b"other", "tiny-Q5_0.gguf": whole}
    assert "tiny-Q2_K.gguf, tiny-Q5_0.gguf" in hub.fetch("owner/tiny:Q9").stderr
    assert hub.fetch("owner/tiny:q5_0").returncode == 0
    assert [path.read_bytes() for path in hub.stored()] == [whole, whole]


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("owner/absent", {}, "has no model 'owner/absent'"),
        ("owner/tiny", tiny_model(model_type="gpt2"), "architecture is 'gpt2'"),
        ("owner/tiny", tiny_model() | {"model.safetensors": b"junk"}, "not as expected"),
        ("owner/tiny", tiny_model(num_hidden_layers=600), "llama.cpp cannot load"),
    ],
    ids=["unknown", "unsupported", "damaged", "unloadable"],
)
def test_an_unusable_model_is_one_clear_line_and_leaves_nothing(hub, name, files, message):
    hub.files = files
    (line,) = hub.fetch(name).stderr.splitlines()
    assert line.startswith("ConfigurationError")
    assert message in line
    assert hub.stored() == []
