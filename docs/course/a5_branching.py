# %% [markdown]
# # Assignment 5: credit by branching
#
# The handout has the method and the questions. Write the three functions, then run `marl grade 5 a5_branching.py`.

# %%
import numpy as np

import marl_envs
from marl_agents import Group, load_policies, rollout
from marl_bench import audit_credit
from marl_trainers import Algorithm

# %% [markdown]
# ## What a move was worth


# %%
def value(episode, index, policies, agent, samples, seed):
    """The mean return of `agent` when `policies` play on `samples` times from just before turn `index`.

    `rollout(starts, policies, seed=seed)` plays a list of places, and `episode.total(agent)` is a return.
    """
    raise NotImplementedError


# %% [markdown]
# ## An algorithm that branches


# %%
def sampler(tasks, play, size):
    """Play one episode a task, the trunk. Return a `Group` of `size` episodes for each of the trunks' trained turns.

    `play(starts)` plays a list of tasks or places to their ends. `Group(episodes, focus)` takes a tuple of episodes,
    and a frozenset with the ids of the turns that it judges.
    """
    raise NotImplementedError


# %%
def credit(group):
    """An advantage for each of `group.turns`. Only those of `group.judged`, the rival moves, are used.

    `group.spread({agent: one value an episode, ...})` gives each turn the mean over the episodes that pass through it.
    """
    raise NotImplementedError


branching = Algorithm(credit=credit, sampler=sampler)

# %% [markdown]
# ## Experiment: one episode's values, and the audit

# %%
if __name__ == "__main__":
    import matplotlib.pyplot as plt

    env = marl_envs.make("math_hier-v0", level=0)
    policies = load_policies(env, "noisy")
    env.reset(seed=0)
    failures = [episode for episode in rollout([env] * 20, policies) if not episode.result.success]
    episode = max(failures, key=lambda failure: len(failure.turns))
    values = [value(episode, index, policies, "reasoner_0", 300, 1) for index in range(len(episode.turns) + 1)]

    figure, (story, scores) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    story.barh(range(len(episode.turns)), np.diff(values), tick_label=[turn.text[:24] for turn in episode.turns])
    story.invert_yaxis()
    story.set(xlabel="value after - value before", title="the moves of one failure")

    algorithms = {"yours": branching, "grpo": "grpo", "gigpo": "gigpo", "joyagents": "joyagents"}
    agreement, cost = audit_credit(env, policies, algorithms, tasks=32, forks=16, seed=0).tables.values()
    names = [f"{row['algorithm']}\n{row['moves played']:,}" for row in cost]
    scores.bar_label(scores.bar(names, [row["rank correlation"] for row in agreement]), fmt="%.2f")
    scores.set(xlabel="moves played", ylabel="rank correlation", ylim=(0, 1), title="the credit audit")
    figure.savefig("a5_branching.png")
