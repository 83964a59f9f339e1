# %% [markdown]
# # Assignment 6: your own algorithm and your own game
#
# The handout has the terms and the questions. Write `credit` and `MyGame`, then run `marl grade 6 a6_own.py`.
# The benchmark loads this file by its name, so keep it as `a6_own.py`, paired with your notebook if you use one.

# %%
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import marl_envs
from marl_envs import Game, Task
from marl_trainers import Algorithm

# %% [markdown]
# ## The algorithm


# %%
def credit(group):
    """An advantage for each of `group.turns`. It must work on any game."""
    # BEGIN SOLUTION
    # A turn is compared with the others that were played in the same situation, and with nothing else.
    returns = group.spread({agent: group.returns(agent) for agent in group.agents})
    situations = np.array([turn.state_key for turn in group.turns])
    return np.array([own - returns[situations == key].mean() for own, key in zip(returns, situations, strict=True)])
    # END SOLUTION


mine = Algorithm(credit=credit)

# %% [markdown]
# ## Experiment: your algorithm on the probes
#
# Save this file first. The probes need no model and take about a minute, so run them whenever you change `credit`.

# %%
if __name__ == "__main__":
    command = [sys.executable, "-m", "marl_bench", "probe", "--algo", "a6_own.py:mine"]
    print(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)

# %% [markdown]
# ## The game
#
# nano reads a few hundred tokens and knows no English. Keep the world small and the prompts terse.

# %%
# BEGIN SOLUTION
COLOURS = ("red", "green", "blue", "black", "white", "pink", "grey", "brown", "gold", "teal")
THINGS = ("key", "map", "cup", "hat", "pen", "bag", "gem", "fan", "jar", "mug")
# STARTER: WORDS = ()  # whatever your world is made of
# END SOLUTION


class MyGame(Game):
    """Say here what each role sees, and when the team wins."""

    # BEGIN SOLUTION
    # The seeker must describe a lost object. The painter knows its colour, and the porter what it is.
    roles = ("seeker", "painter", "porter")
    exploits = ("list_all", "always_red_key")
    # STARTER: roles = ("first", "second", "third")
    # STARTER: exploits = ()
    # END SOLUTION
    max_turns = 9

    def generate(self, rng):
        """One `Task(question=..., answer=...)`, drawn with `rng`. Tasks with the same question count as one."""
        # BEGIN SOLUTION
        lost = f"{rng.choice(COLOURS)} {rng.choice(THINGS)}"
        return Task(question=lost, answer=lost)
        # END SOLUTION

    def instructions(self, role):
        """The role's system prompt."""
        # BEGIN SOLUTION
        return {"seeker": "Ask, then answer.", "painter": "Say the colour.", "porter": "Say the thing."}[role]
        # END SOLUTION

    def start(self, state):
        """Tell each agent what it knows at first, with `state.tell(agent, text, sender="task")`."""
        # BEGIN SOLUTION
        for agent, text in zip(self.agents, ["what is lost?", *state.task.question.split()], strict=True):
            state = state.tell(agent, text, sender="task")
        return state
        # END SOLUTION

    def apply(self, state, move):
        """Play the move of `state.agent`. Return a new state from `tell`, `pay`, and `pass_to` or `end`."""
        # BEGIN SOLUTION
        if state.role != "seeker":
            return state.tell("seeker_0", move.speech).pass_to("seeker_0")
        if move.answer is None:
            helper = "painter_0" if "colour" in move.speech else "porter_0"
            return state.tell(helper, move.speech).pass_to(helper)
        right = move.answer == state.task.answer
        for agent in self.agents:
            state = state.pay(agent, correct=right)
        return state.end(right, "answered")
        # END SOLUTION

    def script(self, name, state, rng):
        """The move of `expert`, `noisy`, `idle`, `random` or an exploit. Use only `state.heard(state.agent)`."""
        # BEGIN SOLUTION
        heard = state.heard(state.agent)
        if state.role != "seeker":
            return "pass" if name == "idle" else heard[0]
        if name in self.exploits:
            every = ", ".join(f"{colour} {thing}" for colour in COLOURS for thing in THINGS)
            return f"<answer>{every if name == 'list_all' else 'red key'}</answer>"
        colour, thing = (next((word for word in heard if word in words), None) for words in (COLOURS, THINGS))
        hasty = name in ("idle", "random") or (name == "noisy" and colour and rng.random() < 0.6)
        if hasty or (colour and thing):
            return f"<answer>{colour or rng.choice(COLOURS)} {thing or rng.choice(THINGS)}</answer>"
        return "thing?" if colour else "colour?"
        # END SOLUTION


# %% [markdown]
# ## Experiment: your algorithm against GRPO on your game
#
# This needs the `[train]` extra. Finished runs are kept, so delete `runs/a6` when you change the game or the algorithm.

# %%
RECIPE = {
    "seeds": 3,
    "level": 0,
    "steps": 12,
    "warm_start_steps": 200,
    "learning_rate": 5e-4,
    "per_device_train_batch_size": 128,
    "eval_episodes": 100,
    "environments": {"game": {"env": "a6_own.py:MyGame"}},
    "methods": {"grpo": None, "mine": {"algo": "a6_own.py:mine"}},
}

if __name__ == "__main__":
    import matplotlib.pyplot as plt

    marl_envs.check_env(marl_envs.make(MyGame, level=0), episodes=24)
    Path("a6.json").write_text(json.dumps(RECIPE), encoding="utf-8")
    subprocess.run([sys.executable, "-m", "marl_bench", "bench", "a6.json", "--out", "runs/a6"], check=True)

    figure, axes = plt.subplots(figsize=(5.5, 3.2), layout="constrained")
    for colour, method in enumerate(RECIPE["methods"]):
        for seed in range(RECIPE["seeds"]):
            cell = json.loads(Path(f"runs/a6/cells/game/{method}/seed-{seed}.json").read_text(encoding="utf-8"))
            tokens, success = np.transpose(cell["curves"]["success"])
            axes.plot(tokens, success, color=f"C{colour}", alpha=0.7, label=None if seed else method)
    axes.set(xlabel="tokens generated", ylabel="sampled success in training", ylim=(0, 1))
    axes.legend()
    figure.savefig("a6_own.png")
