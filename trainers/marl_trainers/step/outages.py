"""Telling a server's outage, which must stop a run, from faults that a few episodes will always meet. No torch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from marl_agents import Episode
from marl_envs import UsageError

T = TypeVar("T")
ATTEMPTS = 3


def despite_faults(
    play: Callable[[], T], episodes_of: Callable[[T], Sequence[Episode]], tolerated: float, attempts: int = ATTEMPTS
) -> T:
    """The outcome of `play`. It is played again while it meets faults, so a short outage leaves no trace.

    Args:
        play: Plays the same episodes at each call.
        episodes_of: Finds them in its outcome.
        tolerated: The share of episodes with a fault above which the run stops.
        attempts: The last one stands, with its faults.
    """
    for _ in range(attempts):
        outcome = play()
        episodes = episodes_of(outcome)
        faults = [episode.fault for episode in episodes if episode.fault is not None]
        if len(faults) > tolerated * len(episodes):
            raise UsageError(
                f"{len(faults)} of {len(episodes)} episodes met a server's fault ({' '.join(faults[-1].split())}); "
                "the run is unfinished, and can be resumed once the server answers"
            )
        if not faults:
            break
    return outcome
