"""Knowing again the base model that adapters were trained on. On any other they would play differently, unnoticed."""

import hashlib
from pathlib import Path

FOLDER_MARK = "weights:"
_SLICES, _SLICE_BYTES = 256, 2**16


def base_mark(source: str, commit: str | None = None) -> str | None:
    """What identifies a base model: a digest of a folder's weights, or else the `commit` that the hub served.

    Of a large file only evenly spaced slices are read. Training changes weights throughout, so that is enough.
    """
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return commit
    digest = hashlib.blake2b(digest_size=8)
    for path in sorted([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // _SLICES, _SLICE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SLICE_BYTES))
    return FOLDER_MARK + digest.hexdigest()
