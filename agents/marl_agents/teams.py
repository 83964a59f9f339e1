"""`team.json`: which weights or which policy play each role of a saved run."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Team:
    folder: Path
    env_id: str
    options: dict[str, Any]
    members: dict[str, Member]

    def locate(self, name: str) -> str:
        return str((self.folder / name).resolve()) if name.startswith(".") else name

    def save(self) -> None:
        members = {role: without_secrets(vars(member)) for role, member in self.members.items()}
        stored = {"env_id": self.env_id, "options": without_secrets(self.options)}
        write_json(self.folder / TEAM_FILE, {**stored, "members": members})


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


def find_team(spec: str) -> Team | None:
    """The team in a folder of weights, or a run folder's latest. `None` for anything else."""
    path = Path(spec).expanduser()
    for folder in (path, path / "final", *reversed(checkpoints(path)), path / "start"):
        if (folder / TEAM_FILE).is_file():
            stored = read_json(folder / TEAM_FILE)
            try:
                members = {role: Member(**member) for role, member in stored["members"].items()}
                return Team(folder, stored["env_id"], stored["options"], members)
            except (KeyError, TypeError, AttributeError) as error:
                raise DataError(f"{folder / TEAM_FILE}: damaged ({error!r})") from None
    return None
