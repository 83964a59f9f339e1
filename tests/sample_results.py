"""Made-up results for the tests of the report."""

import json
from dataclasses import replace
from functools import cache

import marl_envs
from marl_agents import evaluate, load_policies, rollout, write_episodes
from marl_agents.rollouts import started
from marl_agents.teams import write_json
from marl_bench.cells import Audit, Cell, Score, Trial, run_folder, save

HOSTILE = (
    '</script><script>window.ran=1</script><img src="missing.png" onerror="window.ran=1"><!-- {{ 7*7 }} $\\bad{$ '
    "[/red] \x1b[2J \ud800"
)


def cell(method, seed, success, environment="shop", **changes):
    def score(success):
        return Score(
            success=success, ci95=(0.0, 1.0), episodes=500, turns=3.0, faults=0, samples=2, solved=(100, 200, 200)
        )

    fields = {
        "request": {"seed": seed}, "steps": 2, "generated_tokens": 2000, "seconds": 1.0, "start": {"test": score(0.2)},
        "final": {"test": score(success), "hard": score(success / 2)},
        "curves": {
            "eval_success": [(0, 0.2), *((x, success) for x in (500, 1000, 1500, 2000 + seed))],
            "success": [(500, 0.2), (2000, success)],
        },
    }  # fmt: skip
    return Cell(environment=environment, method=method, seed=seed, **fields | changes)


def saved(folder, *cells):
    for number, each in enumerate(cells):
        save(each, folder / "cells" / "e" / f"{number:02}" / "seed-0.json")
    return folder


def play(env_id, player, count, phase):
    env = marl_envs.make(env_id, level=0)
    episodes = evaluate(env, load_policies(env, player), count).episodes
    return [replace(episode, labels={"phase": phase}) for episode in episodes]


def run(folder, seed=0, level=0, finished=True, **args):
    """The files of `marl train`."""
    folder.mkdir(parents=True)
    played = marl_envs.make("math_hier-v0", level=0)
    stage = {"sets": {"test": evaluate(played, load_policies(played, "expert"), 2).summary()}}
    config = {"env_id": "math_hier-v0", "options": {"level": level, "solo": False}, "algorithm": "grpo"}
    write_json(folder / "config.json", {**config, "args": {"seed": seed, "output_dir": str(folder), **args}})
    if finished:
        write_json(folder / "result.json", {"base": stage, "warm_start": None, "final": stage, "steps": 4})
    rows = [
        {"phase": "warm_start", "step": 1, "loss": 2.0},
        {"phase": "rl", "step": 1, "generated_tokens": 100, "success": 0.1},
        {"phase": "rl", "step": 1, "eval_success": 0.3},
        {"phase": "rl", "step": 3, "generated_tokens": 150, "success": 0.2},
    ]
    lines = "".join(json.dumps({"format_version": 1, **row}) + "\n" for row in rows)
    (folder / "metrics.jsonl").write_text(lines + ("" if finished else '{"format_ver'), encoding="utf-8")
    return folder


def group(step, size=3, advantages=(1.5, -0.5, float("nan"))):
    """Episodes of one task that share their first two moves. All but the first then make a hostile one."""
    env = marl_envs.make("doctor_patient-v0", level=0)
    (episode,) = rollout(started(env, [step]), load_policies(env, "expert"))

    def changed(turn, number):
        text = turn.text + (HOSTILE[:-1] + str(number) if number and turn.index == 2 else "")
        return replace(turn, text=text, advantage=advantages[min(turn.index, 2)])

    labels = {"phase": "rl", "step": step}
    return [replace(episode, labels=labels, turns=tuple(changed(t, n) for t in episode.turns)) for n in range(size)]


def store_profile(folder):
    """The file of `marl probe --out`."""

    def finding(area, verdict, breaks_at):
        difference = {"difference": area - 0.6, "ci95": [area - 0.7, area - 0.5]} if verdict else {}
        sizes = {"1": 0.9, "6": area, "12": area - 0.2}
        return {"area": area, "verdict": verdict, "breaks_at": breaks_at, "sizes": sizes, "uphill": 0.5, **difference}

    games = {"length": {"grpo": finding(0.6, None, None), "mine": finding(-0.68, "worse", 6) | {"sentence": HOSTILE}}}
    about = {"length": {"difficulty": "planning takes long", "size_means": "turns"}}
    write_json(
        folder / "probes.json", {"baseline": "grpo", "seeds": 30, "margin": 0.05, "about": about, "games": games}
    )
    return folder


def benchmark(folder):
    """A folder with some of everything, in which `mine` beats `grpo` and one method has a hostile name."""
    sweep = tuple(Trial(settings={"learning_rate": r}, areas=(r, r + 0.1), chosen=r == 0.5) for r in (0.1, 0.5))
    levels = {"grpo": (0.4, 5), "mine": (0.7, 3), HOSTILE: (0.4, 3)}
    saved(folder, *(
        cell(method, seed, level + 0.01 * seed, sweep=sweep * (method == "mine"))
        for method, (level, seeds) in levels.items() for seed in range(seeds)
    ))  # fmt: skip
    rows = [{"role": HOSTILE, "lost": 0.25}, {"role": "reasoner", "lost": None}]
    save(Audit(kind="lazy", title=HOSTILE, tables={HOSTILE: rows}, notes=[HOSTILE]), folder / "audits" / "a.json")
    for method, episodes in {"grpo": shop_episodes(), "mine": group(1) + group(2)}.items():
        (run := run_folder(folder, "shop", method, 0)).mkdir(parents=True)
        write_episodes(run / "episodes.jsonl", episodes)
    return store_profile(folder)


@cache
def shop_episodes():
    """A team with tools, which succeeds three times and fails twice."""
    return play("ecommerce-v0", "expert", 3, "final") + play("ecommerce-v0", "idle", 2, "base")
