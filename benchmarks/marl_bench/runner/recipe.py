"""A recipe: environments, methods and seeds, each combination of which is one `marl train`."""

import fnmatch
import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from marl_agents.settings import converted
from marl_bench.cells import Trial
from marl_bench.comparison import DEFAULT_BASELINE
from marl_bench.runner.requests import Whole, read_settings, train_flags, with_flags
from marl_envs import UsageError
from marl_envs.data.files import read_text
from marl_envs.errors import unknown
from marl_envs.usercode import is_file_spec

FOLDER = Path(__file__).parents[1] / "recipes"
SHIPPED = Path(__file__).parents[1] / "shipped"
"""By the name of a built-in recipe, a benchmark folder with its published cells."""
_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)  # names become folders
_Count = Annotated[Whole, Field(ge=1)]
_Seed = Annotated[Whole, Field(ge=0)]
_Names = Annotated[list[str], Field(min_length=1)]
_TUNING_SEEDS = 2
_LARGEST_GRID = 256
_LIST_VALUED = ("report_to", "debug", "label_names", "include_for_metrics", "optim_target_modules")
_HELD_EQUAL = ("max_generated_tokens", "max_steps")


@dataclass(frozen=True)
class Job:
    """What one cell is to run."""

    environment: str
    method: str
    seed: int
    request: dict[str, Any]
    """The flags of `marl train`, but for the seed and the folder; `env`; and a digest of each of the user's files."""
    grid: tuple[dict[str, Any], ...] = ()
    """The settings among which a sweep has yet to choose. Until then, the request has the first of them."""
    sweep: tuple[Trial, ...] = ()
    """The trials, once a sweep has chosen."""

    def __str__(self) -> str:
        return f"{self.environment}/{self.method}/{self.seed}"

    @property
    def steps(self) -> int | None:
        """Of RL, if the request gives them."""
        return self.request.get("steps", self.request["set"].get("max_steps"))

    @property
    def tokens(self) -> int | None:
        """The budget of generated tokens, if there is one. It is 0 for a method with no RL."""
        budget = self.request["set"].get("max_generated_tokens")
        return 0 if self.steps == 0 else budget and int(budget)

    def with_settings(self, settings: Mapping[str, Any]) -> "Job":
        """The job with those trainer or algorithm settings, and nothing left to choose."""
        return replace(self, request=self.request | {"set": self.request["set"] | settings}, grid=())


@dataclass(frozen=True)
class Recipe:
    seeds: int
    common: dict[str, Any]
    environments: dict[str, dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    menus: dict[str, list[str]] = field(default_factory=dict)
    """The methods of an environment that does not run them all."""
    tuning_seeds: int = _TUNING_SEEDS
    first_seed: int = 0
    always: list[str] | None = None
    """The methods that run beside the baseline and those that `--algo` names. `None` is all."""
    shipped: Path | None = None
    """A benchmark folder whose cells may stand in for the baseline's, and join the report."""
    most_at_once: int = 1
    """How many cells may run at once, on a machine with that many cores. It is the recipe's key `jobs`."""
    overrides: dict[str, Any] = field(default_factory=dict)

    @property
    def baseline(self) -> str:
        return DEFAULT_BASELINE if DEFAULT_BASELINE in self.methods else next(iter(self.methods))

    def with_algorithms(self, specs: Sequence[str]) -> "Recipe":
        """The recipe as `--algo` leaves it: with the algorithms of `specs`, and the methods that always run."""
        recipe = reduce(Recipe._with_algorithm, specs, self)
        if self.always is None:
            return recipe
        chosen = {self.baseline, *self.always, *(spec.rpartition(":")[2] for spec in specs)}
        methods = {name: flags for name, flags in recipe.methods.items() if name in chosen}
        menus = {environment: [name for name in menu if name in chosen] for environment, menu in recipe.menus.items()}
        return replace(recipe, methods=methods, menus=menus)

    def _with_algorithm(self, spec: str) -> "Recipe":
        """Add an algorithm as a method of every environment. A method that is there already keeps its settings."""
        name = checked_name(spec.rpartition(":")[2], "--algo")
        for known, flags in self.methods.items():
            if known.lower() == name.lower() and (known != name or spec not in (known, flags["algo"])):
                raise UsageError(f"the recipe has a method named {known} already; give yours another name")
        menus = {environment: [*dict.fromkeys([*menu, name])] for environment, menu in self.menus.items()}
        return replace(self, methods=self.methods | {name: self.methods.get(name, {"algo": spec})}, menus=menus)

    def jobs(self, patterns: Sequence[str] = ()) -> Iterator[Job]:
        """Seed by seed, so that a run cut short has whole seeds. A pattern is ENVIRONMENT[/METHOD[/SEED]]."""
        for seed in range(self.first_seed, self.first_seed + self.seeds):
            for environment in self.environments:
                for method in self.menus.get(environment, self.methods):
                    path = f"{environment}/{method}/{seed}/"
                    if not patterns or any(fnmatch.fnmatchcase(path, f"{p.strip('/')}/*") for p in patterns):
                        yield self.job(environment, method, seed)

    def job(self, environment: str, method: str, seed: int) -> Job:
        request = reduce(
            with_flags, (self.environments[environment], self.methods[method], self.overrides), self.common
        )
        job = Job(environment, method, seed, request | _file_digests(request))
        grid = _grid(request["set"], f"{environment}/{method}")
        return replace(job.with_settings(grid[0]), grid=grid if len(grid) > 1 else ())


def _grid(settings: Mapping[str, Any], where: str) -> tuple[dict[str, Any], ...]:
    """Every combination of the values of the settings that are lists. With no list, there is one, and it is empty."""
    lists = {name: value for name, value in settings.items() if isinstance(value, list) and name not in _LIST_VALUED}
    for name, values in lists.items():
        if name in _HELD_EQUAL or name.startswith("eval_"):
            raise UsageError(f"{where}: {name} cannot be swept, since all trials need the same budget and scoring")
        if not values or any(values.count(value) > 1 for value in values):
            raise UsageError(f"{where}: a sweep of {name} needs values, each given once, not {values}")
    if math.prod(map(len, lists.values())) > _LARGEST_GRID:
        raise UsageError(f"{where}: a sweep has at most {_LARGEST_GRID} combinations")
    return tuple(dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))


def _file_digests(request: Mapping[str, Any]) -> dict[str, str]:
    """So that the results of an algorithm that has since been edited do not pass for those of the new one."""
    specs = {**request.get("policy", {}), "env": request["env"], "algo": request.get("algo")}
    files = {name: Path(spec.rpartition(":")[0]) for name, spec in specs.items() if is_file_spec(str(spec))}
    return {
        f"{name}_file": hashlib.sha256(read_text(path.expanduser()).encode()).hexdigest()[:12]
        for name, path in files.items()
        if path.expanduser().is_file()
    }


def built_in() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(spec: str) -> Recipe:
    """A built-in by name, or a YAML, JSON or TOML file."""
    if spec not in built_in() and not Path(spec).suffix:
        raise unknown("recipe", spec, [*built_in(), "a YAML file"])
    path = FOLDER / f"{spec}.yaml" if spec in built_in() else Path(spec)
    content = read_settings(path)
    seeds = converted(f"{path}: the number of seeds", content.pop("seeds", 3), _Count)
    tuning_seeds = converted(f"{path}: tuning_seeds", content.pop("tuning_seeds", _TUNING_SEEDS), _Count)
    first_seed = converted(f"{path}: first_seed", content.pop("first_seed", 0), _Seed)
    most_at_once = converted(f"{path}: jobs", content.pop("jobs", 1), _Count)
    always = converted(f"{path}: always", content.pop("always", None), list[str] | None)
    environments = _section(content.pop("environments", None), "environments", "env", path)
    methods = _section(content.pop("methods", None), "methods", "algo", path)
    for method in always or ():
        if method not in methods:
            raise unknown(f"method under always in {path}:", method, methods)
    menus = {}
    for name, flags in environments.items():
        if "methods" in flags["set"]:
            menus[name] = converted(f"{path}: {name}: methods", flags["set"].pop("methods"), _Names)
        for method in menus.get(name, ()):
            if method not in methods:
                raise unknown(f"method of {name} in {path}:", method, methods)
    common = _flags(content, str(path))
    shipped = SHIPPED / spec if spec in built_in() and (SHIPPED / spec / "cells").is_dir() else None
    return Recipe(seeds, common, environments, methods, menus, tuning_seeds, first_seed, always, shipped, most_at_once)


def _section(entries: Any, key: str, flag: str, path: Path) -> dict[str, dict[str, Any]]:
    """A list of names, or a mapping from names to their settings. `flag` is the name, unless they give another."""
    if isinstance(entries, list):
        entries = dict.fromkeys(converted(f"{path}: {key}", entries, _Names))
    if not entries:
        raise UsageError(f"{path}: a recipe needs {key}, as a list of names or a mapping from names to settings")
    section: dict[str, dict[str, Any]] = {}
    for spec, given in converted(f"{path}: {key}", entries, dict[str, dict[str, Any] | None]).items():
        name = checked_name(spec.rpartition(":")[2], str(path))
        if name.lower() in map(str.lower, section):  # they would share a folder on Windows and macOS
            raise UsageError(f"{path}: two {key} are named {name}")
        settings = dict(given or {})
        section[name] = {flag: str(settings.pop(flag, None) or spec)} | _flags(settings, f"{path}: {name}")
    return section


def checked_name(name: str, where: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{where}: {name!r} cannot name a folder; use letters, digits, '_', '.', '+' and '-'")
    return name


def _flags(content: Mapping[str, Any], where: str) -> dict[str, Any]:
    flags = train_flags(content, where)
    if "algo" in flags:
        raise UsageError(f"{where}: an algo goes under methods")
    for name in ("seed", "out", "output_dir"):
        if name in flags or name in flags["set"]:
            raise UsageError(f"{where}: the benchmark chooses each cell's {name}")
    return flags
