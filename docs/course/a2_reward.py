# %% [markdown]
# # Assignment 2: break a flawed reward, then mend it
#
# The handout has the rules and the questions. Write the three functions, then run `marl grade 2 a2_reward.py`.

# %%
from statistics import fmean

import marl_envs
from marl_agents import evaluate, load_policies
from marl_bench.grading.kit import flawed_reward, interview

env = marl_envs.make("doctor_patient-v0", level=0)

# %% [markdown]
# ## Break it
#
# `flawed_reward` pays 1 for each question, 10 for a diagnosis that mentions the gold one, and -5 for giving none.
# A doctor is a function from an observation to a move: a question, or `<answer>diagnosis; care</answer>`.


# %%
def staller(observation):
    """A doctor that earns its whole budget of questions, with a wrong diagnosis too, and asks about no symptom."""
    raise NotImplementedError


# %%
def hedger(observation):
    """A doctor that asks nothing, and earns 10 on every case."""
    raise NotImplementedError


# %% [markdown]
# ## Mend it


# %%
def mended_reward(interview):
    """A reward that meets the handout's five rules.

    `interview.questions` is a tuple of up to 7 texts, `interview.diagnosis` is a text or None, and `interview.gold` is
    the right diagnosis in lower case.
    """
    raise NotImplementedError


# %% [markdown]
# ## Experiment: which doctor does each reward prefer?


# %%
def cheat(observation):
    """Both cheats at once."""
    move = staller(observation)
    return hedger(observation) if "<answer>" in move else move


if __name__ == "__main__":
    import matplotlib.pyplot as plt

    doctors = {"expert": "expert", "noisy": "noisy", "staller": staller, "hedger": hedger, "both": cheat}
    results = [evaluate(env, load_policies(env, doctor), 300) for doctor in doctors.values()]
    panels = {"real success": [result.summary()["success"] for result in results]}
    for title, reward in (("flawed reward", flawed_reward), ("mended reward", mended_reward)):
        panels[title] = [fmean(reward(interview(episode)) for episode in result.episodes) for result in results]
    figure, row = plt.subplots(1, 3, figsize=(7.5, 2.6), sharey=True, layout="constrained")
    for axes, (title, means) in zip(row, panels.items(), strict=True):
        axes.bar_label(axes.barh(list(doctors), means), fmt="%.2f", fontsize=8, padding=2)
        axes.use_sticky_edges = False
        axes.set(title=title, xmargin=0.25)
    row[0].invert_yaxis()
    figure.savefig("a2_reward.png")
