"""What both audits ask about a team."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from marl_agents import Policy
from marl_agents.evaluation import pick_tasks
from marl_agents.memory import Remembering
from marl_envs import GameEnv, UsageError

if TYPE_CHECKING:
    from marl_agents.local.policy import LocalPolicy


def local_models(policies: Mapping[str, Policy]) -> dict[str, "LocalPolicy"]:
    """The roles that a local model plays. The class itself is not imported, since it needs torch."""
    bare = {role: policy.policy if isinstance(policy, Remembering) else policy for role, policy in policies.items()}
    return {role: policy for role, policy in bare.items() if hasattr(policy, "mean_logprobs")}  # type: ignore[misc]


def distinct_tasks(env: GameEnv, tasks: int) -> list[int]:
    if tasks < 1:
        raise UsageError(f"an audit needs at least 1 task, not {tasks}")
    return pick_tasks(env, min(tasks, len(env.tasks)))


def solving_roles(env: GameEnv) -> list[str]:
    return [role for role in env.roles if role not in env.game.supporting]
