"""What `data=` can name, and the publisher's splits within it."""

import logging
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from marl_envs.data.files import SUFFIXES, Row, files_like, read_rows
from marl_envs.data.inputs import Inputs, note_content, note_inputs, note_path, stamp_of
from marl_envs.data.records import TASK_PARTS, Record, field_name
from marl_envs.data.splits import INFERRED, SPLIT_WORDS, name_splits, plainly_split
from marl_envs.errors import DataError, UsageError, require, unknown
from marl_envs.limits import excess

logger = logging.getLogger("marl_envs")


class Source:
    """A file, a folder, `hf:ID[:CONFIG]`, a `Dataset` or `DatasetDict`, or a list of dicts."""

    def __init__(
        self,
        data: Any,
        fields: Mapping[str, tuple[str, ...]],
        columns: Mapping[str, str],
        side_files: Sequence[str] = (),
        subfolders: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> None:
        known = {name: field for field, aliases in fields.items() for name in aliases}
        known |= {field: field for field in (*fields, *optional, "id")}
        self._ignored = {field for field, name in columns.items() if not name and field in TASK_PARTS}
        mapped = {field: name for field, name in columns.items() if field not in self._ignored}
        for field in mapped:
            if field not in known:
                raise unknown("field", field, dict.fromkeys([*fields, *optional, "id"]))
        self._columns = {known[field]: field_name(name) for field, name in mapped.items()}
        self._names = {field: (field, *aliases) for field, aliases in fields.items()}
        self._needed = list(fields)
        self._names |= {field: (name,) for field, name in self._columns.items()}
        data = list(data) if isinstance(data, Iterator) else data  # a source may be read more than once
        self.name = str(data) if isinstance(data, str | os.PathLike) else "the data"
        self.data, self.columns = data, columns
        self.folder: Path | None = None
        """Where side files are looked for."""
        self.key: Hashable = None
        """Equal while the source is unchanged; `None` for data in memory."""
        self._parts: list[tuple[str, Any]]
        if isinstance(data, str) and data.startswith("hf:"):
            self._parts, self.key = list(_open_hub(data).items()), data
        elif isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            self.folder = path if path.is_dir() else path.parent
            sides = [file for pattern in side_files for file in files_like(self.folder, pattern)]
            files = _files(path, sides, subfolders)
            self._parts = [(str(file.relative_to(self.folder)), file) for file in files]
            self.key = tuple((file.resolve(), stamp_of(file)) for file in files + sides)
        elif isinstance(data, Mapping) and all(SPLIT_WORDS.keys() & re.findall("[a-z]+", str(n).lower()) for n in data):
            self._parts = list(data.items())
        elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
            self._parts = [("", data)]
        else:
            raise UsageError(f"data is a path, hf:ID, a Dataset or a list of dicts, not a {type(data).__name__}")
        note_inputs(Inputs(in_memory=self.key is None))
        stems = [str(Path(name).with_suffix("")) if isinstance(part, Path) else name for name, part in self._parts]
        self._part_splits = name_splits(stems)

    @property
    def splits(self) -> set[str]:
        """The publisher's splits. Empty when there are fewer than two: the source is then one whole."""
        named = {split for split in self._part_splits if split}
        if len(named) < 2:
            return set()
        return named if plainly_split(name for name, _ in self._parts) else named | {INFERRED}

    def resolve(self, split: str, splits: set[str]) -> str:
        """Which of `splits` to read. Where test labels are withheld, `test` is the publisher's validation split."""
        if split == "test" and "test" not in splits and "validation" in splits:
            return "validation"
        if splits and split not in splits:
            raise DataError(f"{self.name}: no {split} split; it has {' and '.join(sorted(splits - {INFERRED}))}")
        return split

    def records(self, split: str) -> Iterator[Record]:
        split = self.resolve(split, splits := self.splits)
        for (name, part), part_split in zip(self._parts, self._part_splits, strict=True):
            if not splits or part_split == split:
                yield from self._records(self._rows(part))
            elif part_split is None and split == "train":
                logger.warning("%s: %s is not read, since its name gives no split", self.name, name)

    def _rows(self, part: Any) -> Iterable[Row]:
        if isinstance(part, Path):
            return read_rows(part, self._header_score)
        values = _dataset_rows(part) if getattr(part, "features", None) else list(part)
        rows = [Row(value, f"{self.name}, record {number}") for number, value in enumerate(values, 1)]
        for row in rows:
            if fault := excess(row.value):
                raise DataError(f"{row.where}: the record is {fault}")
        note_content(map(repr, values))
        return rows

    def _header_score(self, cells: Sequence[str]) -> int:
        present = set(map(field_name, cells))
        return sum(not present.isdisjoint(self._names[field]) for field in self._needed)

    def _records(self, rows: Iterable[Row]) -> Iterator[Record]:
        """A mapped name must be in every record if its field is needed, and otherwise in one at least."""
        unmet, record = set(self._columns.values()), None
        for row in rows:
            yield (record := self._record(row, unmet))
        if record is not None and unmet:
            raise record.error(f"no {min(unmet)!r} field here or before (found: {', '.join(list(record.fields)[:12])})")

    def _record(self, row: Row, unmet: set[str]) -> Record:
        given = named_fields(row)
        unmet -= given.keys() & unmet
        # A part that the user maps to a field is read as that field.
        passed_over = self._ignored | (set(self._columns.values()) & TASK_PARTS)
        fields = {name: value for name, value in given.items() if name not in passed_over}
        for field, names in self._names.items():
            if present := [name for name in names if name in given and name not in self._ignored]:
                fields[field] = given[present[0]]
            elif field in self._columns and field in self._needed:
                raise DataError(f"{row.where}: no {names[0]!r} field (found: {', '.join(list(given)[:12])})")
            else:
                fields.pop(field, None)
        return Record(fields, row.where, row.delimiter)


def named_fields(row: Row) -> dict[str, Any]:
    if not isinstance(row.value, Mapping):
        raise DataError(f"{row.where}: a record must be an object with named fields")
    fields: dict[str, Any] = {}
    for given, value in row.value.items():
        if (name := field_name(str(given))) in fields and name:
            raise DataError(f"{row.where}: two fields are both named {name!r}, but for case or spaces")
        fields[name] = value
    return fields


def _files(path: Path, sides: Sequence[Path], subfolders: Sequence[str]) -> list[Path]:
    if not path.exists():
        raise DataError(f"{path}: no such file or folder (a Hugging Face data set is written hf:ID)")
    if not path.is_dir():
        return [path]
    note_path(path)
    # One level of split folders covers the train/part-0.parquet layout.
    nested = (file for file in path.glob("*/*") if file.parent.name.lower() in (*SPLIT_WORDS, *subfolders))
    found = [*path.iterdir(), *nested]
    files = [
        file
        for file in sorted(found)
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file not in sides
    ]
    if not files:
        raise DataError(f"{path}: the folder holds no {', '.join(SUFFIXES)} file")
    return files


def _dataset_rows(dataset: Any) -> list[dict[str, Any]]:
    from marl_envs.data.arrow import plain_rows

    return plain_rows(dataset.with_format(None), dataset.features.arrow_schema)


def _open_hub(spec: str) -> Mapping[str, Any]:
    require("datasets", "data", "loading an hf: data set")
    import datasets

    # A configuration is a bare word, which keeps a Windows drive in a local path whole.
    id, config = re.fullmatch(r"hf:(.*?)(?::([\w.-]+))?", spec, re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        return datasets.load_dataset(id, config)
    except Exception as error:  # the hub client, the network and each file format raise their own kinds
        raise DataError(f"{spec}: could not be loaded ({type(error).__name__}: {error})") from error
