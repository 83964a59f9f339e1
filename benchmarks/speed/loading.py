"""Processor time and peak memory of loading 10,000 and 100,000 of a user's own records, each in a new process.

python benchmarks/speed/loading.py
"""

import csv
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from resident import resident_sizes

import marl_envs

SIZES = (10_000, 100_000)
USER = {"user_id": "u", "name": {"first_name": "A", "last_name": "B"}, "email": "u@example.com"}
STORE = {"users": {"u": USER | {"address": {"zip": "1"}, "payment_methods": {}}}, "orders": {}, "products": {}}
ADDRESS = dict.fromkeys(("address2", "city", "state", "country", "zip"), "x") | {"user_id": "u"}
TOOL = {"name": "double", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}
RECORDS: dict[str, Callable[[int], dict[str, Any]]] = {
    "math_hier-v0": lambda n: {"question": f"A crate holds {n} pears. How many are in two crates?", "answer": 2 * n},
    "doctor_patient-v0": lambda n: {
        "complaint": f"My ear has hurt for {n} hours.",
        "facts": [f"I swam {n} metres.", "I have no fever."],
        "diagnosis": "otitis externa",
    },
    "deep_research-v0": lambda n: {"question": f"Who owns mill {n}?", "answer": f"Miller {n}", "supporting": [f"d{n}"]},
    "ecommerce-v0": lambda n: {
        "request": f"I have moved to {n} High Street.",
        "customer": "u",
        "calls": [{"name": "modify_user_address", "arguments": ADDRESS | {"address1": f"{n} High Street"}}],
    },
    "toolbench-v0": lambda n: {
        "question": f"Double {n}.",
        "tools": [TOOL],
        "calls": [{"name": "double", "arguments": {"n": n}}],
    },
}
CASES = [
    *(("math_hier-v0", suffix) for suffix in ("csv", "json", "jsonl", "parquet")),
    ("doctor_patient-v0", "jsonl"),
    ("deep_research-v0", "jsonl"),
    ("ecommerce-v0", "csv"),
    ("toolbench-v0", "jsonl"),
    ("assistant_team-v0", "jsonl"),
]


def write(path: Path, records: list[dict[str, Any]]) -> None:
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            cells = ([json.dumps(v) if isinstance(v, list) else v for v in record.values()] for record in records)
            csv.writer(file).writerows([list(records[0]), *cells])
        elif path.suffix == ".json":
            json.dump(records, file)
        else:
            file.writelines(f"{json.dumps(record)}\n" for record in records)


def prepare(folder: Path, id: str, suffix: str, count: int) -> Path:
    folder.mkdir()
    write(path := folder / f"tasks.{suffix}", list(map(RECORDS.get(id, RECORDS["math_hier-v0"]), range(count))))
    if id == "deep_research-v0":
        write(folder / "corpus.jsonl", [{"text": f"Miller {n} owns mill {n}."} for n in range(count)])
    if id == "ecommerce-v0":
        (folder / "db.json").write_text(json.dumps(STORE), encoding="utf-8")
    return path


def measure(id: str, warm_up: Path, path: Path, count: int) -> tuple[float, float]:
    """Seconds, and the most megabytes by which the resident memory grew, sampled every 10 ms."""
    marl_envs.make(id, data=warm_up)  # imports are no part of loading
    with resident_sizes(0.01) as samples:
        began = time.process_time()
        tasks = marl_envs.make(id, data=path).tasks
        seconds = time.process_time() - began
    assert len(tasks) == count
    return seconds, (max(samples) - samples[0]) / 1e6


def row(pool: ProcessPoolExecutor, id: str, suffix: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        warm_up, *paths = (prepare(Path(scratch, str(count)), id, suffix, count) for count in (10, *SIZES))
        runs = [pool.submit(measure, id, warm_up, *case).result() for case in zip(paths, SIZES, strict=True)]
    (short, small), (long, large) = runs
    seconds, megabytes = f"{short:.2f} | {long:.2f} | {long / short:.1f}", f"{small:.0f} | {large:.0f}"
    return f"| `{id}` | {suffix} | {seconds} | {megabytes} | {large / small:.1f} |"


if __name__ == "__main__":
    print("| Environment | File | Seconds: 10,000 | 100,000 | Ratio | MB: 10,000 | 100,000 | Ratio |")
    print("|---" * 8 + "|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in CASES:
            print(row(pool, *case), flush=True)
