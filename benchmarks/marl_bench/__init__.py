"""How agents compare: benchmarks, audits, reports and the `marl` command."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl_bench.audits.credit import audit_credit
    from marl_bench.audits.lazy import audit_lazy
    from marl_bench.cells import Audit

__all__ = ["Audit", "audit_credit", "audit_lazy"]

# Every command imports this package, and `marl --help` must not wait for SciPy.
_LAZY = {"Audit": "cells", "audit_credit": "audits.credit", "audit_lazy": "audits.lazy"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
