"""Finding the checkpoint that a run goes on from."""

import json
import logging
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from marl_agents.teams import TEAM_FILE, checkpoints
from marl_envs import UsageError
from marl_trainers.folder import EXPERIENCE, PROGRESS, RunFolder, read_progress

logger = logging.getLogger("marl_trainers")
_UNREADABLE = (OSError, ValueError, zipfile.BadZipFile, SafetensorError)


def latest_whole(run: RunFolder) -> Path | None:
    """The last checkpoint of a `run` that can be read, if any. Later ones are named, and moved out of the way."""
    for checkpoint in reversed(checkpoints(run.path)):
        file = damaged_file(checkpoint)
        if file is None:
            return checkpoint
        kept = run.set_aside(checkpoint)
        logger.warning("%s is missing or damaged; going on from before it, and keeping the rest as %s", file, kept.name)
    return None


def check_start(run: RunFolder) -> None:
    """Raise a `UsageError` if the start of a `run` cannot be read."""
    file = damaged_file(run.start)
    if file is not None:
        raise UsageError(f"{file} is missing or damaged; restore it, or delete {run.path} and start again")


def damaged_file(folder: Path) -> Path | None:
    """The first file of a checkpoint's or a start's `folder` that is missing or cannot be read, if any."""
    if not _opens(folder / PROGRESS):
        return folder / PROGRESS
    progress = read_progress(folder)
    names = progress.get("files")
    if names is None:  # format 1 kept no list
        names = [TEAM_FILE, *(str(file.relative_to(folder)) for file in folder.rglob("*.*") if file.is_file())]
        if "step" in progress:
            names += [EXPERIENCE, "trainer_state.json"]
            names += [] if (folder / "shard-0.pt").exists() else ["optimizer.pt", "scheduler.pt"]
    return next((folder / name for name in names if not _opens(folder / name)), None)


def _opens(file: Path) -> bool:
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            safe_open(file, "pt")
        elif file.suffix in (".pt", ".pth"):
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None
    except _UNREADABLE:
        return False
    return file.is_file()
