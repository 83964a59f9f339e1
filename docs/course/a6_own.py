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
    raise NotImplementedError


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
WORDS = ()  # whatever your world is made of


class MyGame(Game):
    """Say here what each role sees, and when the team wins."""

    roles = ("first", "second", "third")
    exploits = ()
    max_turns = 9

    def generate(self, rng):
        """One `Task(question=..., answer=...)`, drawn with `rng`. Tasks with the same question count as one."""
        raise NotImplementedError

    def instructions(self, role):
        """The role's system prompt."""
        raise NotImplementedError

    def start(self, state):
        """Tell each agent what it knows at first, with `state.tell(agent, text, sender="task")`."""
        raise NotImplementedError

    def apply(self, state, move):
        """Play the move of `state.agent`. Return a new state from `tell`, `pay`, and `pass_to` or `end`."""
        raise NotImplementedError

    def script(self, name, state, rng):
        """The move of `expert`, `noisy`, `idle`, `random` or an exploit. Use only `state.heard(state.agent)`."""
        raise NotImplementedError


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
