"""The options of `training.py`, and the file of its results."""

import argparse
import json
import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import subjects
import torch
from workloads import WORKLOADS, Script

from marl_agents.local.forward import takes_integers
from marl_agents.local.models import best_device, best_dtype
from marl_agents.local.switches import allow_integer_products

_RESULTS = Path(__file__).parents[1] / "results" / "speed.json"
_SETTINGS = ("level", "tasks", "group", "thought", "rows", "attention", "stock", "batching")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name not in _SETTINGS:
        raise argparse.ArgumentTypeError(f"{name} is none of {', '.join(_SETTINGS)}")
    return name, json.loads(value)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--model", default=subjects.DEFAULT, help=f"an id, a folder, or {', '.join(subjects.SHAPES)}")
    options.add_argument("--layers", type=int, help="keep only so many, for a quick look")
    options.add_argument("--float32", action="store_true", help="even where 16 bits are faster")
    options.add_argument("--workload", action="append", choices=WORKLOADS, help="by default, all")
    options.add_argument(
        "--set", action="append", type=_setting, default=[], metavar="KEY=JSON", help=", ".join(_SETTINGS)
    )
    options.add_argument("--out", default=_RESULTS)
    return options


class Run:
    def __init__(self, given: argparse.Namespace) -> None:
        self._given, self.tokenizer, self.device = given, subjects.load_tokenizer(given.model), best_device()
        self.dtype = torch.float32 if given.float32 else best_dtype(self.device)
        self.in_integers = not given.float32 and self.dtype == torch.float32 and self._takes_integers()

    @property
    def fastest_dtype(self) -> torch.dtype:
        """That of the fastest arm's products, which sets the floors."""
        return torch.int16 if self.in_integers else self.dtype

    def _takes_integers(self) -> bool:
        allow_integer_products(model := self.model())
        return takes_integers(model)

    def model(self) -> Any:
        return subjects.load_model(self._given.model, self.tokenizer, self._given.layers)

    def each(self, measure: Callable[[Script], dict[str, Any]]) -> dict[str, Any]:
        """Each workload's results, and what they were measured with."""
        results = {}
        for name in self._given.workload or WORKLOADS:
            print(f"# {name}", flush=True)
            script = Script(workload := replace(WORKLOADS[name], **dict(self._given.set)), self.tokenizer)
            prompts = [len(reply.prompt_ids) for reply in script.replies]
            facts = {"turns": len(prompts), "shortest_prompt": min(prompts), "longest_prompt": max(prompts)}
            results[name] = vars(workload) | {"sampler": workload.sampler.__name__} | facts | measure(script)
        cpu = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        return {
            "model": self._given.model,
            "layers": self._given.layers,
            "dtype": str(self.dtype),
            "ours_in_integers": self.in_integers,
            "device": torch.cuda.get_device_name() if self.device.type == "cuda" else cpu,
            "versions": {name: version(name) for name in ("torch", "transformers", "trl")},
            "workloads": results,
        }


def rounded(results: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))


def save(path: Path, section: str, results: dict[str, Any]) -> None:
    """Replace one section of the file."""
    earlier = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    path.write_text(json.dumps(earlier | {section: rounded(results)}, indent=1) + "\n", encoding="utf-8")
