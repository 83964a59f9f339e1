"""`team.json`: which weights or which policy play each role of a saved run."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from marl_agents.bases import FOLDER_MARK, base_mark
from marl_agents.records import FORMAT_VERSION, check_version
from marl_agents.redaction import without_secrets
from marl_envs import DataError
from marl_envs.data.files import read_text

TEAM_FILE = "team.json"


@dataclass(frozen=True)
class Member:
    """A role's player. Paths that start with `.` are relative to the team's folder, so a run folder can be moved."""

    model: str | None = None
    adapter: str | None = None
    policy: str | None = None
    """The spec of a player that is not the run's model."""
    sampling: dict[str, Any] = field(default_factory=dict)
    memory: str | None = None
    base: str | None = None
    """With an adapter, the `base_mark` of the model that it was trained on."""


@dataclass(frozen=True)
class Team:
    folder: Path
    env_id: str
    options: dict[str, Any]
    members: dict[str, Member]

    def locate(self, name: str) -> str:
        return str((self.folder / name).resolve()) if name.startswith(".") else name

    def base_options(self, member: Member) -> dict[str, Any]:
        """What `from_pretrained` needs to load the very base that a member's adapter was trained on.

        A hub model is pinned to its commit. A folder whose weights have changed since is refused.
        """
        if member.model is None or member.base is None:
            return {}
        if not member.base.startswith(FOLDER_MARK):
            return {"revision": member.base}
        folder = self.locate(member.model)
        if base_mark(folder) not in (member.base, None):  # loading names a folder that is gone
            raise DataError(
                f"the weights in {folder} have changed since the adapters in {self.folder} were trained on them"
            )
        return {}

    def save(self) -> None:
        members = {role: without_secrets(vars(self._marked(member))) for role, member in self.members.items()}
        stored = {"env_id": self.env_id, "options": without_secrets(self.options)}
        write_json(self.folder / TEAM_FILE, {**stored, "members": members})

    def _marked(self, member: Member) -> Member:
        if member.adapter is None or member.model is None or member.base is not None:
            return member
        return replace(member, base=base_mark(self.locate(member.model)))


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    """Write a versioned file whole or not at all."""
    partial = path.with_name(f".{path.name}")
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent)
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}: not valid JSON ({error})") from None
    check_version(content, path)
    return content


def checkpoints(run: Path) -> list[Path]:
    """A run's finished checkpoints, oldest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in run.glob("checkpoint-*")}
    return sorted((path for path, step in steps.items() if step.isdecimal()), key=lambda path: int(steps[path]))


def _after_final(run: Path, saved: list[Path]) -> list[Path]:
    """The checkpoints of an extension that has not finished. `final` and the result are then out of date."""
    if not saved or not (run / "result.json").is_file():
        return saved
    steps = read_json(run / "result.json").get("steps", math.inf)
    return [path for path in saved if int(path.name.removeprefix("checkpoint-")) > steps]


def find_team(spec: str) -> Team | None:
    """The team in a folder of weights, or a run folder's latest. `None` for anything else."""
    path = Path(spec).expanduser()
    saved = checkpoints(path)[::-1]
    for folder in (path, *_after_final(path, saved), path / "final", *saved, path / "start"):
        if (folder / TEAM_FILE).is_file():
            stored = read_json(folder / TEAM_FILE)
            try:
                members = {role: Member(**member) for role, member in stored["members"].items()}
                return Team(folder, stored["env_id"], stored["options"], members)
            except (KeyError, TypeError, AttributeError) as error:
                raise DataError(f"{folder / TEAM_FILE}: damaged ({error!r})") from None
    return None
