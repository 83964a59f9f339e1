"""Untrained SmolLM2 on a slice of one public set an environment.

python benchmarks/reference/zero_shot.py ENV DATA [--policy SPEC]

DATA is your copy of the environment's set in SLICES. Each policy's summary goes to benchmarks/results/zero_shot.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import marl_envs
from marl_agents import evaluate, load_policies
from marl_agents.teams import write_json

RESULTS = Path(__file__).parents[1] / "results" / "zero_shot"
POLICIES = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct", "expert")
"""The scripted expert plays under the same limit on moves, to show that it leaves room to succeed."""
TASKS = 20


class Slice(NamedTuple):
    name: str
    max_turns: int
    max_completion_length: int


SLICES = {
    "math_hier-v0": Slice("GSM8K", 10, 96),
    "doctor_patient-v0": Slice("MediQ CRAFT-MD", 21, 32),
    "deep_research-v0": Slice("HotpotQA", 6, 64),
    "ecommerce-v0": Slice("tau2-bench retail", 8, 96),
    "toolbench-v0": Slice("BFCL simple_python", 4, 96),
    "assistant_team-v0": Slice("GSM8K", 3, 128),
}


def result_file(env_id: str, policy: str) -> Path:
    return RESULTS / env_id / f"{policy.rpartition('/')[2]}.json"


def score(env_id: str, data: str, policy: str) -> None:
    limits = SLICES[env_id]
    env = marl_envs.make(env_id, data=data, split="test", max_turns=limits.max_turns)
    policies = load_policies(env, policy, sampling={"max_completion_length": limits.max_completion_length})
    summary = evaluate(env, policies, TASKS, label=f"{policy} on {limits.name}").summary()
    (path := result_file(env_id, policy)).parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"slice": limits._asdict(), **summary})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=SLICES)
    parser.add_argument("data")
    parser.add_argument("--policy", choices=POLICIES, action="append")
    flags = parser.parse_args()
    for policy in flags.policy or POLICIES:
        score(flags.env, flags.data, policy)
