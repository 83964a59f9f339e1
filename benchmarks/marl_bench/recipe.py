"""A recipe: environments, methods and seeds, each combination of which is one `marl train`."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from marl_bench.options import merged, read_settings, train_flags
from marl_envs import UsageError
from marl_envs.errors import unknown

FOLDER = Path(__file__).with_name("recipes")
_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)  # names become folders


@dataclass(frozen=True)
class Job:
    environment: str
    method: str
    seed: int
    request: dict[str, Any]
    """The flags of `marl train`, but for the seed and the folder, and `env`."""

    def __str__(self) -> str:
        return f"{self.environment}/{self.method}/{self.seed}"


@dataclass(frozen=True)
class Recipe:
    seeds: int
    common: dict[str, Any]
    environments: dict[str, dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    menus: dict[str, list[str]] = field(default_factory=dict)
    """The methods of an environment that does not run them all."""
    overrides: dict[str, Any] = field(default_factory=dict)

    def with_algorithm(self, spec: str) -> "Recipe":
        """Add an algorithm as a method of every environment. A built-in that is there already stays as it is."""
        name = checked_name(spec.rpartition(":")[2], "--algo")
        if self.methods.get(name, {"algo": spec}).get("algo") != spec:
            raise UsageError(f"the recipe has a method named {name} already; give yours another name")
        menus = {environment: [*dict.fromkeys([*menu, name])] for environment, menu in self.menus.items()}
        return replace(self, methods=self.methods | {name: self.methods.get(name, {"algo": spec})}, menus=menus)

    def jobs(self, patterns: Sequence[str] = ()) -> Iterator[Job]:
        """Seed by seed, so that a run cut short has whole seeds. A pattern is ENVIRONMENT[/METHOD[/SEED]]."""
        for seed in range(self.seeds):
            for environment, flags in self.environments.items():
                for method in self.menus.get(environment, self.methods):
                    request = merged(merged(merged(self.common, flags), self.methods[method]), self.overrides)
                    job = Job(environment, method, seed, {"algo": "grpo"} | request)
                    if not patterns or any(fnmatch.fnmatchcase(f"{job}/", f"{p.strip('/')}/*") for p in patterns):
                        yield job


def built_in() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(spec: str) -> Recipe:
    """A built-in by name, or a YAML, JSON or TOML file."""
    if spec not in built_in() and not Path(spec).suffix:
        raise unknown("recipe", spec, [*built_in(), "a YAML file"])
    path = FOLDER / f"{spec}.yaml" if spec in built_in() else Path(spec)
    content = read_settings(path)
    seeds = content.pop("seeds", 3)
    if type(seeds) is not int or seeds < 1:
        raise UsageError(f"{path}: seeds is the number of seeds, from 1 up, not {seeds!r}")
    environments, methods = (_section(content.pop(key, None), key, path) for key in ("environments", "methods"))
    menus = {name: own.pop("methods") for name, own in environments.items() if "methods" in own}
    for name, menu in menus.items():
        if not isinstance(menu, list):
            raise UsageError(f"{path}: the methods of {name} are a list of names")
        for method in menu:
            if not isinstance(method, str) or method not in methods:
                raise unknown(f"method of {name} in {path}:", method, methods)
    return Recipe(
        seeds,
        _flags(content, str(path)),
        {
            name: {"env": str(own.pop("env", name)), **_flags(own, f"{path}: {name}")}
            for name, own in environments.items()
        },
        {name: {"algo": name} | _flags(own, f"{path}: {name}") for name, own in methods.items()},
        menus,
    )


def _section(entries: Any, key: str, path: Path) -> dict[str, dict[str, Any]]:
    """A list of names, or a mapping from names to their settings."""
    if isinstance(entries, list) and all(isinstance(name, str) for name in entries):
        entries = dict.fromkeys(entries)
    if not entries or not isinstance(entries, dict) or not all(isinstance(v, dict | None) for v in entries.values()):
        raise UsageError(f"{path}: a recipe needs {key}, as a list of names or a mapping from names to settings")
    return {checked_name(str(name), str(path)): dict(own or {}) for name, own in entries.items()}


def checked_name(name: str, where: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{where}: {name!r} cannot name a folder; use letters, digits, '_', '.', '+' and '-'")
    return name


def _flags(content: Mapping[str, Any], where: str) -> dict[str, Any]:
    for name in ("seed", "out"):
        if name in content:
            raise UsageError(f"{where}: the benchmark chooses each cell's {name}")
    return train_flags(content, where)
