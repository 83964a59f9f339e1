"""When roles learn, if not all in step."""

from dataclasses import dataclass

from marl_envs import UsageError


@dataclass(frozen=True, kw_only=True)
class CoTraining:
    """The explorer plays and learns on-policy. The other trained roles, adapters, learn from queues of turns."""

    explorer: str | None = None
    """By default, the first role of the solving team."""
    queue_size: int = 4
    """Rollouts that may wait for an adapter. The oldest gives way."""
    max_lag: int = 4
    """An adapter drops turns that were played more than this many of its updates ago."""
    truncation: float = 2.0
    """The cap on a token's importance weight."""

    def __post_init__(self) -> None:
        if self.queue_size < 1 or self.max_lag < 0 or not self.truncation >= 1:
            raise UsageError("queue_size and truncation must be at least 1, and max_lag at least 0")
