# %% [markdown]
# # Assignment 4: the 1/T bias and lazy agents
#
# The handout has the game and the questions. Write the four functions, then run `marl grade 4 a4_length.py`.

# %%
import numpy as np

import marl_envs
from marl_agents import evaluate, load_policies
from marl_bench.grading.kit import train_planner
from marl_trainers import Algorithm, standardise

# %% [markdown]
# ## Two weightings
#
# Each returns a weight for each of `group.turns`, which lists the turns of `group.episodes` in order. A turn whose
# `trained` is false weighs 0.


# %%
def per_episode(group):
    """ReMA's: each of an episode's T trained turns weighs 1/T."""
    # BEGIN SOLUTION
    weights = []
    for episode in group.episodes:
        count = sum(turn.trained for turn in episode.turns)
        weights += [turn.trained / count for turn in episode.turns]
    return np.array(weights)
    # END SOLUTION


# %%
def per_turn(group):
    """Dr. MAMR's: each trained turn weighs 1."""
    # BEGIN SOLUTION
    return np.array([float(turn.trained) for turn in group.turns])
    # END SOLUTION


# %% [markdown]
# ## Predict the bias


# %%
def push(outcomes, baseline, weight):
    """A move's expected advantage times weight.

    `outcomes` lists what can follow the move, as (chance, reward, T). An advantage is the reward less `baseline`, and
    `weight` is a function of T.
    """
    # BEGIN SOLUTION
    return sum(chance * (reward - baseline) * weight(turns) for chance, reward, turns in outcomes)
    # END SOLUTION


# %% [markdown]
# ## Measure laziness


# %%
def contribution(env, policies, role, episodes):
    """The success that the team loses, over this many episodes, when the scripted `idle` takes over `role`."""
    # BEGIN SOLUTION
    without = load_policies(env, None, policies | {role: "idle"})
    whole = evaluate(env, policies, episodes).summary()["success"]
    return whole - evaluate(env, without, episodes).summary()["success"]
    # END SOLUTION


# %% [markdown]
# ## Experiment: the prediction, and the training runs

# %%
OUTCOMES = {"plan": [(0.8, 1, 3), (0.2, 0, 3)], "skip": [(0.6, 1, 1), (0.4, 0, 6)]}


def credit(group):
    return group.spread({agent: standardise(group.returns(agent)) for agent in group.agents})


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    figure, (theory, practice) = plt.subplots(1, 2, figsize=(7.5, 3), layout="constrained")
    chances = np.linspace(0, 1, 21)
    baselines = 0.8 * chances + 0.6 * (1 - chances)
    methods = {"1/T": (per_episode, lambda turns: 1 / turns), "no 1/T": (per_turn, lambda turns: 1)}
    for colour, (name, (weighting, weight)) in enumerate(methods.items()):
        gaps = [push(OUTCOMES["plan"], b, weight) - push(OUTCOMES["skip"], b, weight) for b in baselines]
        theory.plot(chances, gaps, label=name)
        algorithm = Algorithm(credit=credit, weighting=weighting)
        curves = np.array([train_planner(algorithm, learning_rate=1.5, seed=seed) for seed in range(8)])
        practice.plot(curves.T, color=f"C{colour}", alpha=0.5, linewidth=1)
        print(f"{name}: the chance of a plan ends at {curves[:, -1].mean():.2f}")
    theory.axhline(0, color="grey", linewidth=0.8)
    theory.set(xlabel="chance of a plan", ylabel="push on plan - push on skip", title="predicted")
    theory.legend()
    practice.set(xlabel="step", ylabel="chance of a plan", title="trained, 8 seeds each")
    figure.savefig("a4_length.png")

    for id in ("math_hier-v0", "toolbench-v0"):
        env = marl_envs.make(id, level=0)
        for team in ("expert", "noisy"):
            found = {role: round(contribution(env, load_policies(env, team), role, 200), 2) for role in env.roles}
            print(id, team, found)
