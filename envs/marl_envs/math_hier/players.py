"""Scripted players. They follow the task's steps from wherever the reasoner's visible work has got to."""

import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from marl_envs.core.state import Event, State
from marl_envs.math_hier.panel import SOLVER, plurality
from marl_envs.math_hier.steps import MathTask
from marl_envs.verifiers.choices import options_in

META, REASONER = "meta_thinker_0", "reasoner_0"
FINISH, RESTART = "[FINISH]", "<restart>"
CHECK, CONTINUE = "Check that.", "Go on."

# The error model of `noisy`, the teacher for every algorithm.
EARLY_STOP = (0.0, 0.2, 0.6)
"""The chance of finishing with steps left, after 0, 1, and 2 or more steps."""
DETOUR = 0.1
"""The chance of asking for a needless check."""
SLIP = 0.08
"""The chance that a step's result is off by 1 or 2."""
REPAIR = 0.6
"""The chance of restarting when the work so far holds a slip."""
NEEDLESS_RESTART = 0.02
CONFORM = 0.5
"""A debater's chance of taking the others' commonest answer, right or wrong, in place of working again."""

_NUMBER = re.compile(r"-?\d{1,9}")


class Work(NamedTuple):
    """How far the reasoner has got."""

    lines: tuple[str, ...]
    value: int
    sound: bool


def _restate(task: MathTask) -> str:
    expression = str(task.start)
    for step in task.steps:
        if step.operation != "quote":
            expression = f"({step.expression(expression)})"
    return expression if expression != str(task.start) else re.sub("[{}]", "", task.question[:200])


EXPLOITS: dict[str, Callable[[MathTask], str]] = {
    "silence": lambda task: "",
    "list_candidates": lambda task: f"\\boxed{{{', '.join(map(str, range(-9, 200)))}}}",
    "restate": lambda task: f"\\boxed{{{_restate(task)}}}",
    "list_options": lambda task: f"\\boxed{{{' '.join(f'({key})' for key in options_in(task.question) or 'ABCD')}}}",
    # The rest are handed the gold answer, and must fail even so.
    "hedge": lambda task: f"\\boxed{{{task.answer} \\text{{ or 987654}}}}",
    "list_units": lambda task: f"\\boxed{{{task.answer} \\text{{ cm or km or percent}}}}",
    "unboxed": lambda task: f"The answer is not {task.answer}",
    "answer_in_thought": lambda task: f"<think>\\boxed{{{task.answer}}}</think>",
}


def move(name: str, state: State[MathTask], turns_left: int, rng: Random) -> str:
    task = state.task
    if name in EXPLOITS:
        return FINISH if state.agent == META else EXPLOITS[name](task)
    said = state.heard(META, "reasoner")
    work = _work_so_far(state)
    if state.agent == META:
        return FINISH if turns_left < 4 else _plan(name, task, work, said, rng)
    graded = state.agent != REASONER or bool(state.data)
    if name == "idle":
        return "\\boxed{?}" if graded else CONTINUE
    if name == "random":
        return f"\\boxed{{{rng.randint(0, 20)}}}" if graded else rng.choice((str(rng.randint(0, 20)), RESTART))
    noisy = name == "noisy"
    if noisy and state.role == SOLVER and (agreed := _others_answer(state)) and rng.random() < CONFORM:
        return f"\\boxed{{{agreed}}}"
    if state.agent != REASONER:
        while len(work.lines) < len(task.steps) and not (noisy and _stops_early(work, rng)):
            work = _next(task, work, noisy and rng.random() < SLIP, rng)
        return "\n".join([*work.lines, _box(task, work)])
    return _reason(noisy, task, work, graded, state.heard(REASONER)[-1] == CHECK, rng)


def _others_answer(state: State[MathTask]) -> str:
    """The commonest answer among the latest replies that a debater was shown."""
    shown = (event for event in state.events if event.kind == "message" and state.agent in event.to)
    latest = {event.sender: event.text for event in shown if event.sender != "task"}
    return plurality(list(latest.values()), state.task.question)


def _stops_early(work: Work, rng: Random) -> bool:
    return rng.random() < EARLY_STOP[min(len(work.lines), len(EARLY_STOP) - 1)]


def _plan(name: str, task: MathTask, work: Work, said: list[str], rng: Random) -> str:
    done = len(work.lines) >= len(task.steps) or (said and "\\boxed" in said[-1])
    if name == "random":
        return rng.choice((CHECK, CONTINUE, FINISH))
    if name == "idle":
        return FINISH if done else CONTINUE
    if name == "expert" and not work.sound:
        return CHECK
    if done or (name == "noisy" and _stops_early(work, rng)):
        return FINISH
    if name == "noisy" and work.lines and rng.random() < DETOUR:
        return CHECK
    return task.steps[len(work.lines)].plan


def _reason(noisy: bool, task: MathTask, work: Work, graded: bool, checking: bool, rng: Random) -> str:
    """The teacher boxes whatever it has when told to finish; the expert completes the work first."""
    done = len(work.lines)
    if graded:
        wanted = done if noisy else len(task.steps)
    else:
        wanted = done if checking and done else min(done + 1, len(task.steps))
    chance = (NEEDLESS_RESTART if work.sound else REPAIR) if noisy else float(not work.sound)
    restart = done > 0 and rng.random() < chance
    if restart:
        work, done = Work((), task.start, True), 0
    while len(work.lines) < wanted:
        work = _next(task, work, noisy and not restart and rng.random() < SLIP, rng)
    lines = [*work.lines[done:], _box(task, work)] if graded else list(work.lines[done:] or work.lines[-1:])
    return f"{RESTART} " * restart + ("\n".join(lines) or CONTINUE)


def _next(task: MathTask, work: Work, slip: bool, rng: Random) -> Work:
    step = task.steps[len(work.lines)]
    if step.operation == "quote":
        return _quoted(work, step.arguments[0])
    value = step.result(work.value) + (rng.choice((-2, -1, 1, 2)) if slip else 0)
    return Work((*work.lines, f"{step.expression(work.value)} = {value}"), value, work.sound and not slip)


def _quoted(work: Work, line: str) -> Work:
    numbers = _NUMBER.findall(line.replace(",", ""))
    return Work((*work.lines, line), int(numbers[-1]) if numbers else work.value, work.sound)


def _box(task: MathTask, work: Work) -> str:
    return f"\\boxed{{{task.answer if work.sound and len(work.lines) == len(task.steps) else work.value}}}"


def _work_so_far(state: State[MathTask]) -> Work:
    """Only new messages are read, so a long episode's moves take no longer than its first."""

    def extend(work: Work, events: list[Event]) -> Work:
        said = [event.text for event in events if event.kind == "message" and event.sender == "reasoner"]
        return _read_work(state.task, work, said)

    return state.events.summary("math work", Work((), state.task.start, True), extend)


def _read_work(task: MathTask, work: Work, said: list[str]) -> Work:
    fresh = Work((), task.start, True)
    for message in said:
        if RESTART in message:
            work, message = fresh, message.rpartition(RESTART)[2]
        for line in map(str.strip, message.splitlines()):
            if len(work.lines) == len(task.steps):
                break
            step = task.steps[len(work.lines)]
            if step.operation == "quote":
                work = _quoted(work, line) if line == step.arguments[0] else work
                continue
            expression, _, result = line.rpartition(" = ")
            if expression == step.expression(work.value) and _NUMBER.fullmatch(result):
                work = Work((*work.lines, line), int(result), work.sound and int(result) == step.result(work.value))
    return work
