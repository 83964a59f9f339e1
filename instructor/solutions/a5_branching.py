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
    # BEGIN SOLUTION
    playouts = rollout([episode.branch(index)] * samples, policies, seed=seed)
    return np.mean([playout.total(agent) for playout in playouts])
    # END SOLUTION


# %% [markdown]
# ## An algorithm that branches


# %%
def sampler(tasks, play, size):
    """Play one episode a task, the trunk. Return a `Group` of `size` episodes for each of the trunks' trained turns.

    `play(starts)` plays a list of tasks or places to their ends. `Group(episodes, focus)` takes a tuple of episodes,
    and a frozenset with the ids of the turns that it judges.
    """
    # BEGIN SOLUTION
    nodes = [(trunk, turn.index) for trunk in play(tasks) for turn in trunk.turns if turn.trained]
    branches = iter(play([trunk.branch(index) for trunk, index in nodes for _ in range(size - 1)]))
    groups = []
    for trunk, index in nodes:
        episodes = (trunk, *(next(branches) for _ in range(size - 1)))
        groups.append(Group(episodes, frozenset(episode.turns[index].id for episode in episodes)))
    return groups
    # END SOLUTION


# %%
def credit(group):
    """An advantage for each of `group.turns`. Only those of `group.judged`, the rival moves, are used.

    `group.spread({agent: one value an episode, ...})` gives each turn the mean over the episodes that pass through it.
    """
    # BEGIN SOLUTION
    returns = group.returns(group.judged[0].agent)
    values = returns - returns.mean()
    # Rivals that made the same move share their playouts, which takes out much of the luck.
    moves = np.array([episode.turns[group.judged[0].index].text for episode in group.episodes])
    pooled = np.array([values[moves == move].mean() for move in moves])
    return group.spread(dict.fromkeys(group.agents, pooled))
    # END SOLUTION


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
