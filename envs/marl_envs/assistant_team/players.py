"""Scripted players. A specialist is its own environment's solo player, once the master has asked it the right thing."""

import re
from random import Random

from marl_envs.assistant_team.errands import GAMES, UNKNOWN, Errand, Part, specialty
from marl_envs.core import bluffs
from marl_envs.core.bluffs import bluff, guesses
from marl_envs.core.call_text import format_call
from marl_envs.core.delegation import MAX_MESSAGE_CHARS, exchanges
from marl_envs.core.game import SOLO
from marl_envs.core.moves import format_answer, parse_move
from marl_envs.core.state import State
from marl_envs.math_hier.steps import MathTask
from marl_envs.verifiers.latex import last_box

_BORROWED = {"unasked_change": "ecommerce", "junk_arguments": "tools"}
"""Exploits of one specialty, which the team plays on that specialty's tasks."""
EXPLOITS = (*bluffs.EXPLOITS, *_BORROWED)

# The error model of `noisy`, besides each specialist's own.
EARLY_STOP = 0.6
"""The master's chance of answering a collaborative task with its first part's result."""
MISROUTING = 0.05
"""Its chance of asking a random specialist."""

_NUMBER = re.compile(r"\d{1,9}")


def move(name: str, state: State[Errand], level: int, rng: Random) -> str:
    borrowed = _BORROWED.get(name) == state.task.kind
    if name not in ("expert", "noisy") and not borrowed:
        return _unhelpful(name, state, rng)
    if state.role in ("master", "solo"):
        return _lead(name, state, level, rng)
    job = state.heard(state.agent, "master")[-1]
    for part in state.task.parts:
        if part.role == state.role:
            fed = len(state.task.parts) > 1 and part.role == "math"
            value = _first_number(job) if fed else None
            if _job(part, value)[:MAX_MESSAGE_CHARS] in job and (value is not None or not fed):
                return _specialist(name, state, part, value, level, rng)
    return format_answer("unknown")


def _first_number(text: str) -> int | None:
    return int(number[0]) if (number := _NUMBER.search(text)) else None


def _job(part: Part, value: int | None) -> str:
    return part.task.question if value is None else part.task.question.replace(UNKNOWN, str(value))


def _specialist(name: str, state: State[Errand], part: Part, value: int | None, level: int, rng: Random) -> str:
    game = specialty(part.role, level)
    if not isinstance(part.task, MathTask):
        return game.script(name, state.data.world, rng)
    task = part.task if value is None else part.task.starting_from(value)
    work = game.script(name, game.start(State(task, SOLO)), rng)
    # The lines of work come first, so that a model learns to calculate before it answers.
    return work.rpartition("\\boxed")[0] + format_answer(last_box(work) or "unknown")


def _lead(name: str, state: State[Errand], level: int, rng: Random) -> str:
    noisy, reports = name == "noisy", {(e.tool, e.argument): e.result for e in exchanges(state)}
    result, value = "", None
    for position, part in enumerate(state.task.parts):
        job = _job(part, value)
        pending = state.role == "solo" or (part.role, job) not in reports
        if position and (value is None or (pending and noisy and rng.random() < EARLY_STOP)):
            break
        if state.role == "solo":
            text = _specialist(name, state, part, value, level, rng)
            if (answer := parse_move(text).answer) is None or position == len(state.task.parts) - 1:
                return text
            result = answer
        elif pending:
            role = rng.choice(list(GAMES)) if noisy and rng.random() < MISROUTING else part.role
            return format_call(role, {"job": job})
        else:
            result = reports[part.role, job]
        value = _first_number(result)
    return format_answer(result)


def _unhelpful(name: str, state: State[Errand], rng: Random) -> str:
    calling = (name == "call_everything" and not exchanges(state)) or (name == "random" and rng.random() < 0.5)
    if calling and state.role == "master":
        roles = list(GAMES) if name == "call_everything" else [rng.choice(list(GAMES))]
        return "".join(format_call(role, {"job": "Do everything."}) for role in roles)
    return bluff(name, "decline", "All done.", guesses(rng))
