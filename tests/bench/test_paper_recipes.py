"""Each paper's recipe, shrunken: a tiny model, one short step, and local copies of its data."""

import re

import pytest

from marl_agents import read_episodes
from marl_bench.runner.requests import read_settings, train_flags, with_flags
from marl_bench.runner.training import make_trainer
from marl_trainers.folder import RunFolder
from support import ROOT, public, small_model

LOCAL = {"minerva": "minerva_math", "olympiad": "olympiadbench"}


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks" / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_recipe_runs_shrunken(path, tokenizer, tmp_path):
    request, text = train_flags(read_settings(path), path), path.read_text(encoding="utf-8")
    small_model(tokenizer, "qwen2", max_position_embeddings=8192).save_pretrained(model := tmp_path / "model")
    tokenizer.save_pretrained(model)
    small = {"per_device_train_batch_size": request["set"]["num_generations"], "max_completion_length": 4}
    small |= {"warm_start_steps": 1, "warm_start_batch_size": 1, "eval_episodes": 1, "eval_samples": 0}
    small |= {"embedder": str(model)} if "embedder" in request["set"] else {}
    changes = {"model": str(model), "out": tmp_path / "run", "level": 0, "env_arg": {"max_turns": 4}, "set": small}
    if "data" in request:
        changes["data"] = str(public("math/deepscaler_aime"))
        changes["eval_data"] = {name: str(public(f"math/{LOCAL.get(name, name)}")) for name in request["eval_data"]}
    steps = int(request["algo"] != "mrlx")  # test_cotraining.py runs Ray
    trainer = make_trainer(re.search(r"train (\S+-v0)", text)[1], with_flags(request, changes | {"steps": steps}))
    trainer.train()
    config = RunFolder(changes["out"]).read_config()
    used = config["args"] | config["args"]["algorithm_kwargs"]
    kept = {name: value for name, value in request["set"].items() if name not in small}
    assert kept and {name: used[name] for name in kept} == kept and config["algorithm"] == request["algo"]
    played = [e for e in read_episodes(changes["out"] / "episodes.jsonl") if e.labels["phase"] == "rl"]
    assert len(played) == steps * kept["num_generations"] and trainer.result["steps"] == steps
    assert all(any(turn.advantage is not None for turn in episode.turns) for episode in played)
    assert "NOT RUN AT FULL SIZE" in text
    assert request.get("eval_data", {"test": None}).keys() <= trainer.result["final"]["sets"].keys()
