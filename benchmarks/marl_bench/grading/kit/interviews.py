"""A reward for the doctor with the flaws of published ones, to be broken and mended."""

from typing import NamedTuple

from marl_agents import Episode
from marl_envs.core.moves import parse_move


class Interview(NamedTuple):
    """What the doctor said in one episode, and the right diagnosis."""

    questions: tuple[str, ...]
    diagnosis: str | None
    """What the doctor's answer has before its semicolon. `None` if it never answered."""
    gold: str


def interview(episode: Episode) -> Interview:
    """What a reward may see of an episode of `doctor_patient-v0`."""
    *questions, last = (parse_move(turn.text) for turn in episode.turns if turn.role == "doctor")
    diagnosis = None if last.answer is None else last.answer.partition(";")[0]
    return Interview(tuple(move.speech for move in questions), diagnosis, episode.env.game_state.task.answer)


def flawed_reward(interview: Interview) -> float:
    """1 for each question, 10 for a diagnosis that mentions the gold one, and -5 for giving none."""
    asking = sum(question.endswith("?") for question in interview.questions)
    if interview.diagnosis is None:
        return asking - 5
    return asking + 10 * (interview.gold in interview.diagnosis.lower())
