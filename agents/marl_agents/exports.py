"""Tasks and episodes in the forms that other trainers take."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from marl_agents.episodes import Episode
from marl_agents.evaluation import pick_tasks
from marl_agents.rollouts import started
from marl_agents.specs import Spec, load_policies
from marl_envs import GameEnv, UsageError
from marl_envs.core.views import chat, visible
from marl_envs.core.wrappers import bare
from marl_envs.errors import require

logger = logging.getLogger("marl_envs")


def _dataset(rows: Iterable[dict[str, Any]]) -> Any:
    require("datasets", "data", "making a Dataset")
    import datasets

    return datasets.Dataset.from_list(list(rows))


def task_dataset(env: GameEnv, count: int | None = None) -> Any:
    """A row per task: `task_id` for `reset`, `kind`, the first mover's `agent` and `prompt`, and the gold `answer`."""
    return _dataset(
        {
            "task_id": start.game_state.task.id,
            "kind": start.game_state.task.kind,
            "agent": start.agent_selection,
            "prompt": list(start.observe(start.agent_selection)["messages"]),
            "answer": start.game_state.task.answer,
        }
        for position in (range(len(env.tasks)) if count is None else pick_tasks(env, min(count, len(env.tasks))))
        for start in started(env, [position])
    )


def chat_dataset(
    episodes: Iterable[Episode], roles: Collection[str] | None = None, splits: Collection[str] = ("train",)
) -> Any:
    """Chats for supervised training. Episodes that a fault left unscored are left out.

    Args:
        episodes: Fresh or stored ones.
        roles: Whose chats to keep; by default everyone's.
        splits: Whose tasks to keep. A run's file also holds episodes of held-out tasks, which must not be trained on.

    Returns:
        A `Dataset` with a row for each context of each agent, whose `messages` TRL's `SFTTrainer` takes.
    """
    given = list(episodes)
    splits = [splits] if isinstance(splits, str) else splits
    kept = [episode for episode in given if episode.split in splits]
    others = " or ".join(sorted({episode.split or "unknown" for episode in given} - set(splits)))
    if given and not kept:
        raise UsageError(f"all the episodes are of the {others} split; play the train split, or name theirs in splits=")
    if others:
        logger.warning(
            "left out %d of %d episodes, which are of the %s split", len(given) - len(kept), len(given), others
        )
    rows = [row for episode in kept for row in _chats(episode) if roles is None or row["role"] in roles]
    if not rows:
        raise UsageError("no scored episode has a move" + (f" by {', '.join(roles)}" if roles else ""))
    return _dataset(rows)


def _chats(episode: Episode) -> Iterator[dict[str, Any]]:
    if episode.result is None:
        return
    for last in {(turn.agent, turn.context_id): turn for turn in episode.turns}.values():
        seen = chat(episode.instructions[last.agent], visible(episode.events, last.agent, last.index), to_move=True)
        yield {
            "messages": [*seen, {"role": "assistant", "content": last.text}],
            "task_id": episode.task_id,
            "role": last.role,
            "success": episode.result.success,
            "reward": episode.total(last.agent),
        }


def trl_arguments(env: GameEnv, role: str | None = None, partners: Mapping[str, Spec] | None = None) -> dict[str, Any]:
    """`train_dataset`, `rollout_func` and `reward_funcs` with which TRL's own `GRPOTrainer` trains one role.

    The role is the first unless named, and the scripted expert plays any other that `partners` leaves out.
    """
    require("torch", "train", "training with TRL")
    from marl_agents.local.stock_trl import StockRollout, episode_return

    role = role or env.roles[0]
    policies = load_policies(env, "expert", {**(partners or {}), role: "expert"})
    return {
        "train_dataset": _dataset({"prompt": task.id} for task in env.tasks),
        "rollout_func": StockRollout(bare(env), role, policies),
        "reward_funcs": episode_return,
    }
