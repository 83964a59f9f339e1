"""MrlX (github.com/AQ-MedAI/MrlX): each role is its own GRPO job, and all of them train at the same time.

The explorer plays against the adapters' latest weights and learns on-policy. An adapter learns from its own turns in
those episodes, a few updates late, with each token weighted by min(p_now / p_then, truncation).
"""

from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import episode_credit
from marl_trainers.schedules import CoTraining


def _needs_a_partner(env: GameEnv) -> str | None:
    return None if len(env.roles) > 1 else "MrlX trains two or more roles side by side, and there is only one"


def mrlx(*, explorer: str | None = None, queue_size: int = 4, max_lag: int = 4, truncation: float = 2.0) -> Algorithm:
    return Algorithm(
        credit=episode_credit,
        schedule=CoTraining(explorer=explorer, queue_size=queue_size, max_lag=max_lag, truncation=truncation),
        defaults={"weights": "separate", "epsilon_high": 0.28},
        objection=_needs_a_partner,
    )
