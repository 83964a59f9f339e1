"""The scores of the scripted players, and of the best policy that gathers no information.

python benchmarks/scripted_scores.py ENV [--data D] [--levels N ...]
"""

import argparse
import json
from statistics import fmean

import marl_envs
from marl_agents import evaluate, load_policies
from marl_agents.rollouts import started
from marl_envs import GameEnv
from marl_envs.core.game import PLAYERS

EPISODES = 200


def peak_context(env: GameEnv, count: int) -> float:
    """The mean size, in characters, of the first agent's whole view at its last move, under expert play."""
    sizes = []
    for episode in started(env, range(count)):
        while episode.result is None:
            episode.step(episode.scripted_action("expert"))
        view = episode.view(env.possible_agents[0], before=episode.game_state.turn - 1)
        sizes.append(sum(len(message["content"]) for message in view))
    return round(fmean(sizes))


def scores(env: GameEnv) -> dict[str, float]:
    count = min(EPISODES, len(env.tasks))

    def success(default: str, **by_role: str) -> float:
        return round(evaluate(env, load_policies(env, default, by_role), count).summary()["success"], 3)

    return {
        **{name: success(name) for name in PLAYERS},
        "best exploit": max(success(name) for name in env.exploits),
        "no information": round(env.game.blind_wins(env.tasks) / len(env.tasks), 3),
        **{f"idle {role}": success("expert", **{role: "idle"}) for role in env.roles},
        "context": peak_context(env, count),
        "solo context": peak_context(env.sibling(solo=True), count),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--data")
    parser.add_argument("--levels", type=int, nargs="+", default=[0, 1, 2, 3])
    flags = parser.parse_args()
    for level in [1] if flags.data else flags.levels:
        env = marl_envs.make(flags.env, level=level, split="test", data=flags.data)
        print(json.dumps({"tasks": flags.data or f"level {level}", **scores(env)}))
