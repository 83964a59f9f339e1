"""A panel of solvers: each round they all answer unseen by one another, and the last round's answers are votes."""

from collections.abc import Sequence

from marl_envs.core.state import State
from marl_envs.math_hier.steps import MathTask
from marl_envs.verifiers import math_answer
from marl_envs.verifiers.latex import last_box

SOLVER = "solver"
MAX_SOLVERS = 9
MAX_ROUNDS = 10
SILENT = "(no reply)"


def open_next_round(state: State[MathTask], solvers: Sequence[str], replies: Sequence[str]) -> State[MathTask]:
    """Show each solver what the others said in the round that has ended."""
    for speaker, reply in zip(solvers, replies, strict=True):
        state = state.tell([other for other in solvers if other != speaker], reply or SILENT, sender=speaker)
    return state.with_data(()).pass_to(solvers[0])


def plurality(replies: Sequence[str], question: str) -> str:
    """The boxed answer that most replies give, in any spelling, or the earliest of those that tie.

    A reply with no box abstains, and the result is empty if all do. The gold answer plays no part.
    """
    ballots = [boxed for reply in replies if (boxed := (last_box(reply) or "").strip())]
    votes: dict[str, int] = {}
    for ballot in ballots:
        alike = (earlier for earlier in votes if _agree(ballot, earlier, question))
        choice = next(alike, ballot)
        votes[choice] = votes.get(choice, 0) + 1
    return max(votes, key=votes.__getitem__, default="")


def _agree(one: str, other: str, question: str) -> bool:
    """Each must pass for the other: the gold `6*7` would take `42`, but a vote for `42` is none for `6*7`."""
    return math_answer(f"\\boxed{{{one}}}", other, question) and math_answer(f"\\boxed{{{other}}}", one, question)
