"""A tuning's folder: `tuning.json`, and the arrays beside it."""

import hashlib
import io
import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tramai.core.errors import StoreError
from tramai.learned.index import Classifier, Index, label_numbers
from tramai.learned.tuned import HeldCase, Terms, Tuned
from tramai.quality.tuning.findings import Findings

_FORMAT, _VERSION = "tramai-tuning", 1
_DOCUMENT = "tuning.json"
_ARRAYS = "weights-{}.npz"  # named by its content, so that the old document stays whole until it is replaced


@dataclass(frozen=True)
class _Rule:
    least_margin: float
    similarity_weight: float


@dataclass(frozen=True)
class _Document:
    format: str
    version: int
    terms: Terms
    least_similarity: float
    classifier: _Rule | None
    weights_sha256: str
    findings: Findings
    cases: list[HeldCase]


def save(folder: Path, tuned: Tuned, findings: Findings) -> None:
    index, classifier, buffer = tuned.index, tuned.index.classifier, io.BytesIO()
    arrays: dict[str, Any] = {"weights": classifier.weights, "bias": classifier.bias} if classifier else {}
    np.savez(buffer, vectors=index.vectors, **arrays)
    digest = hashlib.sha256(buffer.getvalue()).hexdigest()
    rule = _Rule(index.least_margin, classifier.similarity_weight) if classifier else None
    document = _Document(
        _FORMAT, _VERSION, tuned.terms, index.least_similarity, rule, digest, findings, tuned.cases
    )
    data = TypeAdapter(_Document).dump_python(document)
    data["checksum"] = _checksum(data)
    arrays_path = folder / _ARRAYS.format(digest[:12])
    try:
        _refuse_newer(folder)
        folder.mkdir(parents=True, exist_ok=True)
        _write(arrays_path, buffer.getvalue())
        _write(folder / _DOCUMENT, _as_text(data).encode(errors="backslashreplace"))
        for earlier in set(folder.glob(_ARRAYS.format("[0-9a-f]" * 12))) - {arrays_path}:
            earlier.unlink()
    except OSError as error:
        raise StoreError(f"The tuning cannot be written to {folder}: {error}") from None


def load(folder: Path) -> tuple[Tuned, Findings]:
    if not (folder / _DOCUMENT).is_file():
        raise StoreError(
            f"There is no tuning in {folder}: it has no {_DOCUMENT}. Name the folder that save() made."
        )
    try:
        data = json.loads((folder / _DOCUMENT).read_bytes())
        _check_version(folder, data)
        # The weights and the threshold hold for exactly these cases and labels.
        if data.pop("checksum", None) != _checksum(data):
            raise ValueError(f"{_DOCUMENT} was changed after it was saved.")
        document = TypeAdapter(_Document).validate_python(data)
        content = (folder / _ARRAYS.format(bytes.fromhex(document.weights_sha256).hex()[:12])).read_bytes()
        if hashlib.sha256(content).hexdigest() != document.weights_sha256:
            raise ValueError("Its weights are not those that it was saved with.")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return Tuned(document.terms, document.cases, _index(document, arrays)), document.findings
    except (OSError, ValueError, LookupError, TypeError, RecursionError, zipfile.BadZipFile) as error:
        raise StoreError(f"The tuning in {folder} is damaged. Restore it, or tune again. {error}") from None


def _check_version(folder: Path, data: Any) -> None:
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise ValueError(f'Its "format" is not "{_FORMAT}".')
    if data.get("version") != _VERSION:
        raise StoreError(
            f"The tuning in {folder} has version {data.get('version')!r}, and this tramai reads version "
            f"{_VERSION}. Upgrade tramai."
        )


def _refuse_newer(folder: Path) -> None:
    try:
        _check_version(folder, json.loads((folder / _DOCUMENT).read_bytes()))
    except (FileNotFoundError, ValueError, RecursionError):  # a damaged one may be replaced
        return


def _index(document: _Document, arrays: Any) -> Index:
    rule, vectors = document.classifier, arrays["vectors"]
    if rule is None:
        return Index(vectors, document.least_similarity, None, 1.0)
    labels = label_numbers([each.expected for each in document.cases[: len(vectors)]], document.terms.labels)
    classifier = Classifier(labels, arrays["weights"], arrays["bias"], rule.similarity_weight)
    return Index(vectors, document.least_similarity, classifier, rule.least_margin)


def _checksum(data: dict[str, Any]) -> str:
    """Of the data and not of its layout, which an editor or git may change."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _as_text(data: dict[str, Any]) -> str:
    """Indented, but with each case on one line, so that a diff shows which of them changed."""
    cases = ",\n".join(f"    {json.dumps(each, ensure_ascii=False)}" for each in data.pop("cases"))
    head = json.dumps(data, indent=2, ensure_ascii=False).removesuffix("\n}")
    return f'{head},\n  "cases": [\n{cases}\n  ]\n}}\n'


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
