"""The process in which a submission runs. It logs each step before taking it, so the supervisor knows what hung."""

import ast
import codeop
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Collection
from functools import partial, wraps
from pathlib import Path
from random import Random
from types import FunctionType, ModuleType
from typing import Any

import psutil

from marl_bench.grading.assignments import checks_of
from marl_bench.grading.rubric import Probe, Wrong, expect
from marl_bench.grading.snapshot import Snapshot
from marl_bench.grading.submission import read_cells, statements
from marl_envs import DataError

Log = Callable[..., None]
_MAX_CHARS = 400


def explain(error: BaseException, places: Collection[str]) -> str:
    """One line on an error, with the last place in the student's own code that it passed through."""
    if isinstance(error, Wrong):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in places]
    if own and isinstance(error, NotImplementedError):
        return f"{own[-1].name} is not written yet"
    where = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
    return where + traceback.format_exception_only(error)[-1].strip()


def work(log: Log, assignment: str, file: str, seed: int, skip: list[str]) -> None:
    probes = {check.name: check.probe for check in checks_of(assignment)}
    try:
        cells = read_cells(Path(file))
    except DataError as error:
        return log(unreadable=str(error).replace(file, Path(file).name))
    places = {cell.place for cell in cells}
    # The smaller snapshot is quick enough to restore after each of a check's thousands of calls.
    restore, restore_checks = Snapshot("marl_").restore, Snapshot("marl_bench.grading").restore

    def attempt(step: str, action: Callable[[], object]) -> None:
        """Log how an `action` ended. One that returns has restored the snapshot itself."""
        if step not in skip:
            log(begin=step)
            try:
                action()
                log(end=step, fault=None)
            except BaseException as error:  # a student's sys.exit() included
                restore()
                log(end=step, fault=explain(error, places)[:_MAX_CHARS])

    # Pickle finds a class by its module. The name is not __main__, so a starter's experiments do not run.
    module = sys.modules["submission"] = ModuleType("submission")
    vars(module).update(__file__=file, __getattr__=_missing)
    compiler: Any = codeop.Compile()  # it remembers `from __future__` from one statement to the next

    def run(statement: ast.stmt, place: str) -> None:
        exec(compiler(ast.Module([statement], []), place, "exec"), vars(module))
        restore()

    def check(probe: Probe, rng: Random) -> None:
        probe(_guarded(module, restore_checks), rng)
        changed = restore()  # by a method of the student's game, say, after which the check went on
        expect(not changed, f"the submission changed {', '.join(changed)} while it was being checked")

    for cell in cells:
        try:
            for statement in statements(cell):
                attempt(f"{cell.place}, line {statement.lineno}", partial(run, statement, cell.place))
        except SyntaxError as error:
            log(end=f"{cell.place}, line {error.lineno}", fault=explain(error, places)[:_MAX_CHARS])
    for name, probe in probes.items():
        attempt(name, partial(check, probe, Random(f"{seed}/{name}")))


def _guarded(module: ModuleType, restore: Callable[[], object]) -> ModuleType:
    """A view of the submission whose functions leave no patch behind them."""

    def look_up(name: str) -> Any:
        found = getattr(module, name)
        if not isinstance(found, FunctionType):
            return found

        @wraps(found)
        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return found(*arguments, **options)
            finally:
                restore()

        return call

    view = ModuleType(module.__name__)
    vars(view).update(__getattr__=look_up)
    return view


def _missing(name: str) -> None:
    raise AttributeError(f"the submission defines no {name}")


def _follow(grader: psutil.Process) -> None:
    """A grader that is killed outright must not leave a hung submission behind."""
    grader.wait()
    os._exit(1)


def main() -> None:
    order = json.loads(sys.argv.pop())
    threading.Thread(target=_follow, args=(psutil.Process(order.pop("grader")),), daemon=True).start()
    with open(order.pop("log"), "a", encoding="utf-8", buffering=1) as file:

        def log(**entry: object) -> None:
            file.write(json.dumps(entry) + "\n")

        work(log, **order)
        log(done=True)
    threading.Event().wait()  # the supervisor finds what the submission started through this process, then kills all


if __name__ == "__main__":
    main()
