"""A roster as a folder: its weights, its memories, and a `team.json` that says who plays each role."""

from pathlib import Path

from marl_agents.rollouts import plain_options
from marl_agents.teams import Member, Team
from marl_envs.cache import staged
from marl_trainers.folder import BASE, START, RunFolder, discard, memory_file
from marl_trainers.models.roster import Roster
from marl_trainers.models.weights import SeparateWeights


def save_team(roster: Roster, folder: Path, *, in_run: bool) -> None:
    """Write `roster` into `folder`. If that is `in_run`, it points to the run's start and base, and else has copies."""
    separate, home = isinstance(roster.weights, SeparateWeights), ".." if in_run else "."
    roster.weights.save(folder)
    for role in roster.local if separate else roster.trained[:1]:
        roster.tokenizers[role].save_pretrained(folder / role if separate else folder)
    if _keeps_base(roster) and not in_run:
        save_base(roster, folder / BASE)
    members = {role: Member(policy=spec if isinstance(spec, str) else None) for role, spec in roster.specs.items()}
    for role in roster.local:
        where, adapter = f"./{role}" if separate else ".", roster.weights.adapters.get(role)
        if role in roster.frozen and adapter != role and not separate:
            where = f"{home}/{START}"
            if not in_run:
                with roster.weights.of(role).use(role, at_start=True):
                    roster.weights.save(folder / START)
                roster.tokenizers[role].save_pretrained(folder / START)
        memory = memory_file(role) if role in roster.memories else None
        if memory:
            roster.memories[role].save(folder / memory)
        sampling = {name: value for name, value in roster.sampling(role).items() if name != "temperature"}
        model = (roster.bases[0].source or f"{home}/{BASE}") if adapter else where
        mark = roster.bases[0].mark if adapter else None
        members[role] = Member(model, adapter and f"{where}/{adapter}", sampling=sampling, memory=memory, base=mark)
    Team(folder, roster.env.metadata["name"], plain_options(roster.env), members).save()


def load_team(roster: Roster, folder: Path) -> None:
    """Give `roster` the trained weights and the memories that `save_team` wrote into `folder`."""
    roster.weights.load(folder)
    for role, memory in roster.memories.items():
        memory.load(folder / memory_file(role))


def save_base(roster: Roster, folder: Path) -> None:
    """Write the first base of `roster` as a plain model `folder`."""
    roster.weights.of(roster.bases[0].roles[0]).save_base(folder)
    roster.bases[0].tokenizer.save_pretrained(folder)


def keep_base(roster: Roster, run: RunFolder) -> None:
    """Store in a `run` the base under the adapters of `roster`, if it cannot be loaded from elsewhere."""
    if _keeps_base(roster):
        with staged(run.base) as base:
            save_base(roster, base)


def save_start(roster: Roster, run: RunFolder, scores: object) -> None:
    """Store `roster` as the start of a `run`, with its `scores`."""
    keep_base(roster, run)
    with staged(run.start) as start:
        save_team(roster, start, in_run=True)
        run.mark(start, scores=scores)
    for checkpoint in run.warm_checkpoints():
        discard(checkpoint)


def load_start(roster: Roster, run: RunFolder) -> None:
    """Bring `roster` to the start of a `run`."""
    if run.base.exists():
        roster.weights.of(roster.trained[0]).load_base(run.base)
    load_team(roster, run.start)


def _keeps_base(roster: Roster) -> bool:
    """Whether adapters need their own copy of the base that they sit on."""
    return bool(roster.weights.adapters) and roster.bases[0].source is None
