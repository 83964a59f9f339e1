"""A small benchmark under kills, outages and full disks at random points. It needs Unix.

python benchmarks/faults.py [--seeds N] [--seed FIRST]

For each seed, `marl bench` meets up to three faults in a row in one folder, and then runs in peace. No fault may leave
a traceback, a wrong cell or a false exit status 0, and the last run must give the undisturbed cells and weights.
"""

import argparse
import contextlib
import hashlib
import io
import itertools
import json
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import marl_envs
from marl_bench import cells, cli
from marl_trainers.folder import RunFolder

KINDS = ("kill", "kill in a write", "full disk", "outage")
RECIPE = {
    "seeds": 1, "methods": ["grpo", "rema"], "max_generated_tokens": 30, "max_completion_length": 2,
    "warm_start_steps": 2, "warm_start_batch_size": 2, "per_device_train_batch_size": 6, "num_generations": 3,
    "learning_rate": 0.01, "eval_episodes": 4, "save_steps": 1, "bf16": False, "server_kwargs": {"retries": 0},
    "environments": {"echo": {"env": f"{Path(__file__).resolve()}:Echo"}},
}  # fmt: skip
_PRELOADED = [
    "marl_trainers.trainer",
    "marl_bench.cli.benchmarking",
    "marl_agents.server",
    "transformers.models.llama.modeling_llama",
]
# These would be most of a tiny run's time.
_SHORTCUTS = {
    "gc.collect": lambda: 0,
    "marl_trainers.models.teacher.SAMPLE_EPISODES": 32,
    "marl_trainers.run.scoring._GENERATED_OPENINGS": 2,
    "marl_bench.report.page._figure_files": lambda *_: {},
}


class Echo(marl_envs.Game):
    """A model speaks and a server answers. The reward follows from both moves, so that any change in either shows."""

    roles = ("speaker", "partner")
    supporting = ("partner",)

    def generate(self, rng: Random) -> marl_envs.Task:
        return marl_envs.Task(question=str(rng.randrange(10**6)), answer="")

    def instructions(self, role: str) -> str:
        return role

    def start(self, state: marl_envs.State) -> marl_envs.State:
        return state.tell("speaker_0", state.task.question, sender="task")

    def apply(self, state: marl_envs.State, move: marl_envs.Move) -> marl_envs.State:
        if state.agent == "speaker_0":
            return state.tell("partner_0", f"{state.task.question} {move.public}").pass_to("partner_0")
        number = sum(map(ord, move.public))
        return state.pay("speaker_0", echo=number % 7 / 7).end(number % 2 == 0, "done")

    def script(self, name: str, state: marl_envs.State, rng: Random) -> str:
        return rng.choice("aeiou")


@dataclass(frozen=True)
class Fault:
    kind: str
    point: int
    """An outage begins at this request. The others begin at this change to a file."""
    size: int
    """The requests that an outage lasts, or the bytes that a file may still have."""


@dataclass(frozen=True)
class Ending:
    status: int
    errors: str = ""
    changes: int = 0


class Partner(ThreadingHTTPServer):
    """A chat server on loopback whose reply depends only on the request, but for the requests that find it `down`."""

    request_queue_size = 64
    down = range(0)
    requests: Iterator[int] = itertools.count()

    def handle_error(self, *_: Any) -> None:
        """A killed client hangs up."""


class _Reply(BaseHTTPRequestHandler):
    server: Partner

    def do_POST(self) -> None:
        heard = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        message = {"role": "assistant", "content": hashlib.sha256(heard.encode()).hexdigest()[:4]}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(503 if next(self.server.requests) in self.server.down else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def _command(folder: Path, fault: Fault | None, results: Connection) -> None:
    """Run `marl bench` in this process, which suffers the fault."""
    changes = itertools.count()

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changing = writes or event in ("os.rename", "os.remove", "os.truncate")
        if not changing or next(changes) != (fault and fault.point) or fault is None or fault.kind == "outage":
            return
        if fault.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN if fault.kind == "full disk" else signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault.size, fault.size))

    os.chdir(folder)
    os.environ["MARL_CACHE"] = str(folder / "cache")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.argv, sys.dont_write_bytecode = ["marl", "bench", "../recipe.json", "--out", "out"], True
    sys.stdout, sys.stderr = io.StringIO(), io.StringIO()
    for name, smaller in _SHORTCUTS.items():
        mock.patch(name, smaller).start()
    sys.addaudithook(watch)
    try:
        cli.main()
    except SystemExit as ending:
        results.send(Ending(int(ending.code or 0), sys.stderr.getvalue(), next(changes)))
    except Exception:
        results.send(Ending(1, traceback.format_exc()))


def run(folder: Path, partner: Partner, fault: Fault | None = None) -> Ending:
    """One `marl bench` in a process of its own. It is forked from one that has the libraries loaded."""
    folder.mkdir(exist_ok=True)
    partner.requests = itertools.count()
    partner.down = range(fault.point, fault.point + fault.size) if fault and fault.kind == "outage" else range(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_command, args=(folder, fault, sender))
    process.start()
    sender.close()
    ending = None
    with contextlib.suppress(EOFError):
        ending = receiver.recv()
    process.join()
    return ending or Ending(process.exitcode or 1)


def results(folder: Path) -> dict[str, tuple[cells.Cell, str]]:
    """By method, its cell but for the time that it took, and a digest of its final weights."""
    found = {}
    for cell in cells.read_cells(folder / "out"):
        final = RunFolder(cells.run_folder(folder / "out", cell.environment, cell.method, cell.seed)).final
        weights = hashlib.sha256((final / "model.safetensors").read_bytes()).hexdigest()
        found[cell.method] = replace(cell, seconds=0), weights
    return found


def flaw(ending: Ending, fault: Fault | None, folder: Path, expected: dict[str, Any]) -> str | None:
    """What is wrong with the way in which a run ended, if anything."""
    found = results(folder)
    killed = fault is not None and "kill" in fault.kind and ending.status < 0
    if not (ending.status == 0 or killed or (fault is not None and ending.status == 2)):
        return f"exit status {ending.status}: {ending.errors}"
    for log in folder.glob("out/errors.log"):
        return f"a traceback: {log.read_text(encoding='utf-8')}"
    for method, result in found.items():
        if result != expected[method]:
            return f"{method} ended as {result}, not as {expected[method]}"
    return "exit status 0 with a cell missing" if ending.status == 0 and found.keys() != expected.keys() else None


def draw_faults(seed: int, changes: int, requests: int) -> list[Fault]:
    """The first kind goes round with the seed. Later runs have less left to do, so their faults come earlier."""
    rng, faults = Random(seed), []
    for number in range(1, 4):
        kind = KINDS[seed % len(KINDS)] if number == 1 else rng.choice(KINDS)
        if kind == "outage":
            faults.append(Fault(kind, rng.randrange(requests // number), rng.choice([1, 5, 10**6])))
        else:
            faults.append(Fault(kind, rng.randrange(changes // number), int(10 ** rng.uniform(1, 5.5))))
    return faults


def try_seeds(seeds: range, scratch: Path, partner: Partner) -> int:
    """Print a line for each seed, and return how many failed."""
    policy = {"partner": f"openai:partner@http://127.0.0.1:{partner.server_port}/v1"}
    (scratch / "recipe.json").write_text(json.dumps(RECIPE | {"policy": policy}), encoding="utf-8")
    undisturbed = run(scratch / "undisturbed", partner)
    requests, expected = next(partner.requests), results(scratch / "undisturbed")
    if undisturbed.status or len(expected) != 2:
        sys.exit(f"the undisturbed run failed: {undisturbed.errors}")
    failed = 0
    for seed in seeds:
        folder, story, wrong = scratch / f"seed-{seed}", [], None
        for fault in [*draw_faults(seed, undisturbed.changes, requests), None]:
            ending = run(folder, partner, fault)
            story.append((f"{fault.kind} at {fault.point}" if fault else "no fault") + f" (status {ending.status})")
            wrong = flaw(ending, fault, folder, expected)
            if wrong or ending.status == 0:
                break
        print(f"seed {seed}: {', '.join(story)}: {f'FAILED with {wrong}' if wrong else 'as undisturbed'}", flush=True)
        failed += wrong is not None
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, metavar="FIRST")
    flags = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TRANSFORMERS_VERBOSITY="error", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    with tempfile.TemporaryDirectory() as scratch, Partner(("127.0.0.1", 0), _Reply) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        failures = try_seeds(range(flags.seed, flags.seed + flags.seeds), Path(scratch), server)
    print(f"{flags.seeds - failures} of {flags.seeds} seeds gave the undisturbed cells")
    sys.exit(failures > 0)
