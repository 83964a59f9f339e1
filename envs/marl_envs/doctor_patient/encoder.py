"""The small sentence encoder with which a patient understands questions about a loaded case."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from marl_envs.cache import cache_root, keep
from marl_envs.errors import UsageError

# all-MiniLM-L6-v2, exported to ONNX. The commit is fixed, since other weights would give other rewards.
REPOSITORY, COMMIT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("onnx/model.onnx", "tokenizer.json")
_MAX_TOKENS = 128


@cache
def fetch() -> tuple[Path, ...]:
    """The paths of `FILES`: in the folder that `MARL_ENCODER` names, or else downloaded once."""
    if folder := os.environ.get("MARL_ENCODER"):
        paths = tuple(Path(folder, name) for name in FILES)
        if not all(path.is_file() for path in paths):
            raise UsageError(f"MARL_ENCODER is {folder}, which must hold {' and '.join(FILES)} of {REPOSITORY}")
        return paths
    from huggingface_hub import hf_hub_download

    try:
        return tuple(Path(hf_hub_download(REPOSITORY, name, revision=COMMIT)) for name in FILES)
    except Exception as error:  # the hub client, its HTTP library and the disk each raise their own kinds
        raise UsageError(
            f"loaded cases need the encoder {REPOSITORY} (90 MB), which could not be downloaded "
            f"({type(error).__name__}); connect once, or set MARL_ENCODER to a folder with {' and '.join(FILES)}"
        ) from None


@cache
def _open() -> tuple[Any, Any]:
    # ONNX Runtime sends usage reports unless it is told not to: on most systems before it starts, on Windows after.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    weights, vocabulary = fetch()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # so that sums are made in one order, and the trainer keeps its cores
    try:
        session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(vocabulary))
    except Exception:  # neither library has a narrower class
        raise UsageError(f"the encoder in {vocabulary.parent} is damaged; download {REPOSITORY} again") from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return session, tokenizer


@lru_cache(maxsize=2**15)
def encode(text: str) -> np.ndarray:
    """A unit vector. Each text is run alone, so its vector does not depend on what else is encoded."""
    session, tokenizer = _open()
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def encode_all(texts: Sequence[str]) -> np.ndarray:
    """(texts, dimensions)."""
    return np.stack([encode(text) for text in texts])


def encode_kept(texts: Sequence[str]) -> np.ndarray:
    """As `encode_all`, for a long list that every process needs. The result is kept on disk."""
    digest = hashlib.blake2b("\n".join([COMMIT, *texts]).encode(errors="replace"), digest_size=12).hexdigest()
    path = cache_root() / "encodings" / digest / "vectors.npy"
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):
        vectors = encode_all(texts)
        keep(path.parent, lambda folder: np.save(folder / path.name, vectors))
        return vectors


def similarity(vectors: np.ndarray, text: str) -> np.ndarray:
    """The cosine of a text with each row, rounded so that a processor's last bits break no tie."""
    return (vectors @ encode(text)).astype(float).round(4)
