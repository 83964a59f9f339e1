# %% [markdown]
# # Assignment 1: play and script a team
#
# The handout has the protocol and the questions. Write the three functions, then run `marl grade 1 a1_team.py`.

# %%
import re

import marl_envs
from marl_agents import evaluate, load_policies

# %% [markdown]
# ## The AEC loop


# %%
def play(env, team, seed):
    """Reset `env` with `seed`, play one episode, and return each agent's return, added up from `env.last()`.

    `team` maps each role to a function from an observation to a move. The agent `reasoner_0` has the role `reasoner`.
    """
    # BEGIN SOLUTION
    env.reset(seed=seed)
    totals = dict.fromkeys(env.agents, 0.0)
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        totals[agent] += reward
        role = agent.rpartition("_")[0]
        env.step(None if terminated or truncated else team[role](observation))
    return totals
    # END SOLUTION


# %% [markdown]
# ## Two scripted players
#
# A player keeps no state. All that it knows is in `observation["messages"]`.

# %%
VERBS = {"+": "Add", "-": "Subtract", "*": "Multiply by"}


def calculate(left, sign, right):
    return {"+": left + right, "-": left - right, "*": left * right}[sign]


def read_task(observation):
    """For `(7 - 2) + 4`, this gives 7 and `[("-", 2), ("+", 4)]`."""
    task = observation["messages"][1]["content"].splitlines()[0]
    return int(re.search(r"\d+", task)[0]), [(sign, int(n)) for sign, n in re.findall(r"([-+*]) (\d+)", task)]


# %%
def meta_thinker(observation):
    """`Check that.` if the reasoner's work has a wrong line. Else the next step, or `[FINISH]` after the last."""
    # BEGIN SOLUTION
    _, steps = read_task(observation)
    heard = "\n".join(message["content"] for message in observation["messages"] if message["role"] == "user")
    work = heard.rpartition("<restart>")[2]
    lines = dict.fromkeys(re.findall(r"(-?\d+) ([-+*]) (\d+) = (-?\d+)", work))
    if any(calculate(int(left), sign, int(right)) != int(result) for left, sign, right, result in lines):
        return "Check that."
    if len(lines) >= len(steps):
        return "[FINISH]"
    sign, n = steps[len(lines)]
    return f"{VERBS[sign]} {n}."
    # END SOLUTION


# %%
def reasoner(observation):
    """Carry out the meta-thinker's latest message on your latest result, or at first on the task's first number."""
    # BEGIN SOLUTION
    messages = observation["messages"]
    own = [message["content"] for message in messages if message["role"] == "assistant"]
    value = int(own[-1].split()[-1]) if own else read_task(observation)[0]
    order = messages[-1]["content"].rpartition("[meta_thinker] ")[2]
    if "[FINISH]" in order:
        return f"\\boxed{{{value}}}"
    for sign, verb in VERBS.items():
        if order.startswith(verb):
            n = int(order.removeprefix(verb).strip(" ."))
            return f"{value} {sign} {n} = {calculate(value, sign, n)}"
    return own[-1] if own else str(value)
    # END SOLUTION


# %% [markdown]
# ## Experiment: every meta-thinker with every reasoner
#
# Keep experiments under `if __name__ == "__main__":`. That holds in a notebook, and the grader skips it.

# %%
if __name__ == "__main__":
    import matplotlib.pyplot as plt

    env = marl_envs.make("math_hier-v0", level=0)
    print(play(env, {"meta_thinker": meta_thinker, "reasoner": reasoner}, seed=0))
    print(env.transcript())

    planners = {"yours": meta_thinker, "expert": "expert", "noisy": "noisy", "idle": "idle"}
    reasoners = {"yours": reasoner, "expert": "expert", "noisy": "noisy"}
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for place, (name, second) in enumerate(reasoners.items()):
        teams = [load_policies(env, first, {"reasoner": second}) for first in planners.values()]
        rates = [evaluate(env, team, 500).summary()["success"] for team in teams]
        bars = axes.bar([column + 0.28 * (place - 1) for column in range(len(rates))], rates, 0.28, label=name)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(planners)), planners)
    axes.set(xlabel="meta-thinker", ylabel="success on 500 tasks")
    figure.legend(title="reasoner", loc="outside right upper")
    figure.savefig("a1_team.png")
