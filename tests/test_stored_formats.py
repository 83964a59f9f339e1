"""What a release wrote opens in every later one. The files under stored/ are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import marl_envs
from marl_agents import evaluate, load_policies, read_episodes, write_episodes
from marl_agents.records import FORMAT_VERSION
from marl_bench.report import write_report
from marl_trainers import MultiAgentGRPOConfig, MultiAgentGRPOTrainer


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def stored(request):
    return Path(__file__).with_name("stored") / f"format-{request.param}"


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored / "run", tmp_path / "run")


def holds(new, old):
    """Whether nothing stored was lost. A later format may add fields."""
    if isinstance(old, dict):
        return all(key == "format_version" or (key in new and holds(new[key], value)) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("name", ["episodes.jsonl", "run/episodes.jsonl"])
def test_episodes_open_whole(name, stored, tmp_path):
    write_episodes(again := tmp_path / "again.jsonl", read_episodes(stored / name))
    new, old = ([json.loads(line) for line in path.read_bytes().splitlines()] for path in (again, stored / name))
    assert old and stored.name == f"format-{old[0]['format_version']}" and holds(new, old)


def test_stored_moves_still_give_the_stored_result(stored):
    for episode in read_episodes(stored / "episodes.jsonl"):
        env = marl_envs.make(episode.env_id, **episode.options)
        env.reset(options={"task": episode.task_id})
        for turn in episode.turns:
            assert list(env.observe(turn.agent)["messages"]) == list(episode.view(turn))
            env.step(turn.text)
        assert env.result == episode.result and env.result.success


def test_a_run_folder_plays_with_its_memory_and_is_reported(run):
    env = marl_envs.make("math_hier-v0", level=0, max_turns=4, split="test")
    policies = load_policies(env, str(run))
    entries = json.loads((run / "final/memory/reasoner.json").read_bytes())["entries"]
    assert entries and [vars(entry) for entry in policies["reasoner"].memory.entries] == entries
    assert evaluate(env, policies, 1).summary()["turns"] == 4
    assert "dr_mamr" in write_report([run]).read_text(encoding="utf-8")


def test_a_run_resumes_from_its_checkpoint(run):
    settings = {"max_steps": 2, "bf16": False, "num_generations": 2, "per_device_train_batch_size": 2, "memory": True}
    settings |= {"max_completion_length": 3, "warm_start_steps": 2, "warm_start_batch_size": 2, "eval_episodes": 1}
    trainer = MultiAgentGRPOTrainer(
        AutoModelForCausalLM.from_pretrained(run / "start"), "math_hier-v0", "dr_mamr",
        MultiAgentGRPOConfig(output_dir=str(run), **settings), env_kwargs={"level": 0, "max_turns": 4},
        processing_class=AutoTokenizer.from_pretrained(run / "start"),
    )  # fmt: skip
    before = json.loads((run / "result.json").read_bytes())
    trainer.train(True)
    assert trainer.result["steps"] == 2 and trainer.result["warm_start"] == before["warm_start"]
    assert trainer.result["generated_tokens"] > before["generated_tokens"] > 0
    assert all(state["step"] == torch.tensor(2) for state in trainer.optimizer.state.values())
