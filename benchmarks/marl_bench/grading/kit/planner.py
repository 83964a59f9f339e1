"""A policy with one parameter and its training loop, so that a loss can be studied in seconds."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

import marl_envs
from marl_agents import Group, Policy, Reply, Request, load_policies, rollout
from marl_bench.grading.kit.shortcut import GO_ON, PLAN, SKIP, Shortcut
from marl_trainers import Algorithm

Gradient = Callable[[np.ndarray, np.ndarray, np.ndarray], ArrayLike]
_SIGN = {PLAN: 1.0, SKIP: -1.0, GO_ON: 0.0}


class _Planner(Policy):
    logit = 0.0

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self._move(request), token_ids=(0,)) for request in requests]

    def _move(self, request: Request) -> str:
        if request.env.game_state.turn:
            return GO_ON
        return PLAN if request.rng.random() < expit(self.logit) else SKIP


def train_planner(
    algorithm: Algorithm,
    *,
    steps: int = 60,
    group_size: int = 16,
    learning_rate: float = 3.0,
    gradient: Gradient | None = None,
    epochs: int = 1,
    seed: int = 0,
) -> np.ndarray:
    """Train the planner of `Shortcut` beside the `noisy` solver, by an algorithm's `credit` and `weighting`.

    Returns its chance of saying `plan`, at the start and after each step. A step is one group, and a move one token.

    Args:
        gradient: From the moves' `logp`, `old_logp` and `advantages`, the gradient of their mean loss with respect to
            `logp`. By default, the plain policy gradient.
        epochs: The gradient steps on each group.
    """
    env, planner = marl_envs.make(Shortcut), _Planner()
    policies = load_policies(env, planner, {"solver": "noisy"})
    chances = [0.5]
    for step in range(steps):
        env.reset(seed=step)
        group = Group(tuple(rollout([env] * group_size, policies, seed=f"{seed}/{step}", trained=["planner"])))
        own = np.array([turn.trained for turn in group.turns])
        advantages = np.asarray(algorithm.credit(group), dtype=float)[own]
        weights = np.asarray(algorithm.weighting(group), dtype=float)[own]
        signs = np.array([_SIGN[turn.text] for turn in group.judged])
        old_logp = _logp(planner.logit, signs)
        for _ in range(epochs):
            logp = _logp(planner.logit, signs)
            slopes = np.asarray(gradient(logp, old_logp, advantages)) if gradient else -advantages / len(logp)
            # The chain rule, with the mean over moves made a weighted one.
            change = np.sum(slopes * weights / weights.mean() * signs * (1 - np.exp(logp)))
            if not math.isfinite(change):
                raise marl_envs.UsageError(f"the gradient at step {step} is {change}: is something divided by 0?")
            planner.logit -= learning_rate * change
        chances.append(expit(planner.logit))
    return np.array(chances)


def _logp(logit: float, signs: np.ndarray) -> np.ndarray:
    """A move after the first is certain."""
    return np.where(signs == 0, 0.0, log_expit(signs * logit))
