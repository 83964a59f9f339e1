"""Rollouts from vLLM: what holds for every set-up."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from statistics import fmean
from typing import TYPE_CHECKING

from marl_agents import Episode, Policy, rollout
from marl_agents.local.scoring import Scorer
from marl_agents.memory import remembering
from marl_agents.rollouts import started
from marl_envs import UsageError
from marl_trainers.distributed import ranks
from marl_trainers.models.roster import Roster
from marl_trainers.settings.plan import Part

if TYPE_CHECKING:
    from marl_trainers.models.servers import Server

CONCURRENCY = 256
"""The replies that vLLM is asked to draw at once."""
_COMPARED_TURNS = 16
_MAX_GAP = 0.3  # nats a token: far more than rounding explains


class Engine:
    """Trained and frozen roles play on vLLM, in this process or on a `server`. A subclass gives it their weights."""

    def __init__(self, roster: Roster, place: Part, server: "Server | None") -> None:
        if roster.bases[0].is_nano:
            raise UsageError("vLLM cannot hold a nano made on the spot; name a model's folder")
        self._roster, self._place, self._server = roster, place, server
        self._name = server.url if server else "vLLM"

    def check(self) -> None:
        """Before a run spends any time: vLLM must take our weights, and sample as the loss assumes."""
        with self.players() as players, ranks.together():
            if self._server is not None:
                self._server.check()
            episodes = rollout(started(self._roster.env, [0]) * 4, players)
            if all(episode.fault for episode in episodes):
                raise UsageError(f"cannot play an episode on {self._name}: {episodes[0].fault}")
            self.compare(episodes)

    @contextmanager
    def players(self) -> Iterator[dict[str, Policy]]:
        """Every role's policy for one rollout, on the weights as they are now."""
        roster = self._roster
        with self._serving() as policies:
            for role, policy in policies.items():
                policy.version = roster.local[role].version
            yield roster.sampled | remembering(policies, roster.memories)

    def compare(self, episodes: Iterable[Episode]) -> None:
        """Importance weights mend another engine's rounding. They must not hide another model."""
        turns = {turn.id: turn for episode in episodes for turn in episode.turns}.values()
        for role, local in self._roster.local.items():
            compared = [turn for turn in turns if turn.role == role][:_COMPARED_TURNS]
            if not compared or not local.sampling.temperature:
                continue
            scorer = Scorer(local.model, local.sampling.temperature, self._place.micro_batch_tokens)
            with local.in_use():
                ours = [value for row in scorer.logprobs(compared) for value in row.tolist()]
            theirs = [value for turn in compared for value in turn.logprobs]
            gap = fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True))
            if gap > _MAX_GAP:
                raise UsageError(
                    f"the log-probabilities of {role} from {self._name} are {gap:.2f} a token from the trainer's; "
                    "serve the model that is trained, with --logprobs-mode processed_logprobs"
                )

    def _serving(self) -> AbstractContextManager[Mapping[str, Policy]]:
        """The policies of the roles that play on vLLM, for one rollout."""
        raise NotImplementedError
