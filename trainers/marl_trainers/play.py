"""What a sampler plays its episodes with."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from marl_agents import Episode, Policy, rollout
from marl_agents.episodes import Branch
from marl_envs import GameEnv, UsageError


class Play:
    """Plays the episodes of one step, and keeps them for the metrics and the budget.

    Args:
        policies: The current policies, by role. Their caches are kept, so that a branch finds its trunk's: release
            them before their weights change.
        trained: The roles that learn.
        seeds: Gives each call its own seed.
        more_tasks: Starts that many further tasks, for `fresh`.
    """

    def __init__(
        self,
        policies: Mapping[str, Policy],
        trained: Collection[str],
        seeds: Iterator[int | str],
        more_tasks: Callable[[int], list[GameEnv]] | None = None,
    ) -> None:
        self._policies, self._seeds, self._more_tasks = policies, seeds, more_tasks
        self.trained = tuple(trained)
        self.episodes: list[Episode] = []
        """Those that show how the current policies do. Metrics such as `success`, and memory, read only these."""
        self.measurements: list[Episode] = []
        """Those played only to measure. Their tokens count toward the budget all the same."""

    def __call__(
        self,
        starts: Sequence[GameEnv | Branch],
        moves: int | None = None,
        *,
        stand_ins: Mapping[str, Any] | None = None,
        share_luck: bool | Collection[str] = False,
        measure: bool = False,
    ) -> list[Episode]:
        """Play each start with the current policies, all in one batch.

        Args:
            starts: Tasks, or places from `episode.branch(index)`.
            moves: Stop after this many more moves. By default, episodes are played to their end.
            stand_ins: By role, who plays in place of the current policy: a scripted player's name, a `Policy` or a
                function of the observation. Their turns are not trained.
            share_luck: Starts from the same place meet the same luck, turn by turn: the game's chances, and the draws
                of the roles that are not trained, or of the roles that are listed here. A branch also meets the luck
                of the episode that it left, if that one was played with shared luck.
            measure: Keep these episodes out of the metrics and of memory.

        Returns:
            An episode for each start, in order.
        """
        episodes = self._rollout(starts, moves, stand_ins or {}, share_luck)
        kept = self.measurements if measure else self.episodes
        for start, episode in zip(starts, episodes, strict=True):
            already_over = isinstance(start, Branch) and start.forks[-1].result is not None
            if not already_over:
                kept.append(episode)
        return episodes

    def fresh(self, count: int) -> list[GameEnv]:
        """Start `count` further training tasks, such as those that replace groups with nothing to teach."""
        if self._more_tasks is None:
            raise UsageError("the sampler asks for fresh tasks, and there are none to draw here")
        return self._more_tasks(count)

    def _rollout(
        self,
        starts: Sequence[GameEnv | Branch],
        moves: int | None,
        stand_ins: Mapping[str, Any],
        share_luck: bool | Collection[str],
    ) -> list[Episode]:
        return rollout(
            starts,
            self._policies,
            seed=next(self._seeds),
            trained=self.trained,
            moves=moves,
            stand_ins=stand_ins,
            share_luck=share_luck,
            release=False,
        )
