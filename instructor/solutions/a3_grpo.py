# %% [markdown]
# # Assignment 3: group advantages and the clipped loss
#
# The handout has the formulas and the questions. Write the four functions with NumPy alone, then run
# `marl grade 3 a3_grpo.py`.

# %%
from functools import partial

import numpy as np

from marl_bench.grading.kit import train_planner
from marl_trainers import Algorithm

# %% [markdown]
# ## Advantages


# %%
def advantages(returns):
    """From an array of one task's returns, their advantages. Equal returns give exact zeros."""
    # BEGIN SOLUTION
    if np.ptp(returns) == 0:
        return np.zeros(len(returns))
    return (returns - returns.mean()) / (returns.std() + 1e-6)
    # END SOLUTION


# %%
def credit(group):
    """An advantage for each of `group.turns`: that of its episode, by the returns of the agent that moved.

    `group.turns` lists the turns of `group.episodes` in order, and `group.returns(agent)` has one value an episode.
    """
    # BEGIN SOLUTION
    own = {agent: advantages(group.returns(agent)) for agent in group.agents}
    return np.array([own[turn.agent][at] for at, episode in enumerate(group.episodes) for turn in episode.turns])
    # END SOLUTION


# %% [markdown]
# ## The loss
#
# The first three arguments are arrays with one value a token.


# %%
def clipped_loss(logp, old_logp, advantages, epsilon):
    """The loss to minimise, as one number."""
    # BEGIN SOLUTION
    ratio = np.exp(logp - old_logp)
    clipped = ratio.clip(1 - epsilon, 1 + epsilon) * advantages
    return -np.minimum(ratio * advantages, clipped).mean()
    # END SOLUTION


# %%
def clipped_gradient(logp, old_logp, advantages, epsilon):
    """The gradient of `clipped_loss` with respect to `logp`."""
    # BEGIN SOLUTION
    ratio = np.exp(logp - old_logp)
    flat = np.where(advantages > 0, ratio > 1 + epsilon, ratio < 1 - epsilon)
    return np.where(flat, 0.0, -ratio * advantages / len(logp))
    # END SOLUTION


# %% [markdown]
# ## Experiment: 50 gradient steps on each group, with and without the clip

# %%
if __name__ == "__main__":
    import matplotlib.pyplot as plt

    figure, (shape, *runs) = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
    ratios = np.linspace(0.5, 1.5, 101)
    for sign in (1, -1):
        losses = [clipped_loss(np.log([ratio]), np.zeros(1), np.array([sign]), 0.2) for ratio in ratios]
        shape.plot(ratios, losses, label=f"advantage {sign:+}")
    shape.set(xlabel="ratio", ylabel="loss", title="one token")
    shape.legend()

    for axes, (title, epsilon) in zip(runs, {"epsilon 0.2": 0.2, "no clip": np.inf}.items(), strict=True):
        settings = {"gradient": partial(clipped_gradient, epsilon=epsilon), "epochs": 50, "learning_rate": 1.0}
        curves = np.array([train_planner(Algorithm(credit=credit), steps=30, seed=s, **settings) for s in range(20)])
        axes.plot(curves.T, color="C0", alpha=0.3, linewidth=1)
        axes.set(xlabel="step", ylabel="chance of the better move", title=title, ylim=(-0.03, 1.03))
        print(f"{title}: the worst fall in one step is {-np.diff(curves).min():.2f}")
    figure.savefig("a3_grpo.png")
