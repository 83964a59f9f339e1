"""Rows of Parquet files and Hugging Face data sets, as the values that their authors wrote."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow


def plain_rows(rows: Iterable[Mapping[str, Any]], schema: pyarrow.Schema) -> list[dict[str, Any]]:
    """Rows with class labels by name, short floats as they were typed, and no padding in nested objects."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    types = {column.name: column.type for column in schema}
    return [{name: _plain(value, types[name], features.get(name)) for name, value in row.items()} for row in rows]


def _plain(value: Any, type: pyarrow.DataType, feature: Any) -> Any:
    """`feature` is what the `datasets` library says of the value, if it wrote the table."""
    feature = feature[0] if isinstance(feature, list) else feature or {}
    if isinstance(value, list):
        return [_plain(item, getattr(type, "value_type", type), feature.get("feature", feature)) for item in value]
    if isinstance(value, dict):
        types = {field.name: field.type for field in type} if pyarrow.types.is_struct(type) else {}
        # Arrow gives each nested object every key that any of its column has, with null for those it lacked.
        present = {key: inner for key, inner in value.items() if inner is not None}
        return {key: _plain(inner, types.get(key, type), feature.get(key)) for key, inner in present.items()}
    if isinstance(value, float | np.floating) and type in (pyarrow.float16(), pyarrow.float32()):
        return float(str(type.to_pandas_dtype()(value)))  # widened directly, 0.1 would become 0.10000000149
    if isinstance(value, int) and feature.get("_type") == "ClassLabel":
        return feature["names"][value] if value >= 0 else None  # -1 is a withheld label
    return value
