"""Who plays: policies, the rollout loop, evaluation and episode records."""

from marl_agents.episodes import Episode, Group, Turn
from marl_agents.evaluation import Evaluation, against, evaluate
from marl_agents.exports import chat_dataset, task_dataset, trl_arguments
from marl_agents.policy import AsyncPolicy, Policy, Reply, Request, Sampling
from marl_agents.records import read_episodes, write_episodes
from marl_agents.rollouts import arollout, rollout
from marl_agents.specs import load_policies

__all__ = [
    "AsyncPolicy",
    "Episode",
    "Evaluation",
    "Group",
    "Policy",
    "Reply",
    "Request",
    "Sampling",
    "Turn",
    "against",
    "arollout",
    "chat_dataset",
    "evaluate",
    "load_policies",
    "read_episodes",
    "rollout",
    "task_dataset",
    "trl_arguments",
    "write_episodes",
]
