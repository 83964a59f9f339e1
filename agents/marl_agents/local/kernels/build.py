"""Compiling a kernel with the system's C compiler, once for each shape of model and kind of processor."""

import ctypes
import hashlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marl_envs.cache import cache_root, intact, keep

logger = logging.getLogger("marl_agents")
_SOURCES, _LIBRARY = Path(__file__).parent, "kernel.so"
_FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp", "-fPIC", "-shared")
AVX2 = ("-mavx2", "-mfma")
AVX512 = (*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
_AS_C: dict[type, Callable[[Any], Any]] = {
    torch.Tensor: lambda tensor: ctypes.c_void_p(tensor.data_ptr()),
    np.ndarray: lambda array: ctypes.c_void_p(array.ctypes.data),
    type(None): ctypes.c_void_p,
    int: ctypes.c_int64,
    float: ctypes.c_double,
}


def call(function: Any, *arguments: torch.Tensor | np.ndarray | float | None) -> None:
    """Call a function of the library. It gets only the address of an array, which must be contiguous."""
    function(*[_AS_C[type(argument)](argument) for argument in arguments])


def instructions(dtype: torch.dtype) -> tuple[str, ...] | None:
    """The compiler's flags for computing in `dtype` on this processor, or `None` if torch should do it."""
    vectors = {"AVX2": AVX2, "AVX512": AVX512}.get(torch.backends.cpu.get_cpu_capability())
    if sys.platform != "linux" or vectors is None:
        return None
    if dtype == torch.float32:
        return (*vectors, "-DBFLOAT16=0", "-DINTEGERS=0")
    if dtype == torch.int16:  # AVX-512 multiplies as many floats in the same time
        return (*vectors, "-DBFLOAT16=0", "-DINTEGERS=1") if vectors == AVX2 else None
    # AMX multiplies bfloat16 faster than vectors do, and torch uses it.
    best = vectors == AVX512 and torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    return (*vectors, "-mavx512bf16", "-DBFLOAT16=1", "-DINTEGERS=0") if dtype == torch.bfloat16 and best else None


def library(source: str, constants: Mapping[str, float], dtype: torch.dtype) -> ctypes.CDLL | None:
    """The functions of a `source` file in this folder, or `None` where they cannot be had."""
    compiler, flags = shlex.split(os.environ.get("CC") or "cc"), instructions(dtype)
    if flags is None or shutil.which(compiler[0]) is None:
        return None
    # A model's config may hold anything, and only numbers may reach the compiler.
    defined = (f"-D{name.upper()}={value:.17g}" for name, value in constants.items())
    return _built(source, (*compiler, *_FLAGS, *flags, *defined))


@cache
def _built(source: str, command: tuple[str, ...]) -> ctypes.CDLL | None:
    texts = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]"))]
    folder = cache_root() / "kernels" / hashlib.sha256(repr((source, command, texts)).encode()).hexdigest()[:16]
    try:
        if intact(folder):
            return ctypes.CDLL(str(folder / _LIBRARY))
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(scratch, _LIBRARY)
            subprocess.run([*command, _SOURCES / source, "-o", built, "-lm"], check=True, capture_output=True)
            keep(folder, lambda place: shutil.copy(built, place))
            return ctypes.CDLL(str(built))
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().partition("\n")[0]
    except OSError as error:
        cause = str(error)
    logger.warning("torch does the work of %s, which is slower: %s could not build it (%s)", source, command[0], cause)
    return None
