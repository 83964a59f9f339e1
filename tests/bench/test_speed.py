import importlib
import json
from dataclasses import replace

import pytest

from marl_agents.local.tree import shared_length
from marl_bench.runner.recipe import read_recipe
from marl_bench.runner.stored import with_inputs
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'", "ignore:`past_key_values` is deprecated")


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "speed")
    monkeypatch.setattr("training.free_memory", lambda: None)
    return importlib.import_module


def measure(command, folder, *arguments):
    command.main(
        ["--model=tiny", "--float32", "--set=group=2", "--set=thought=1", f"--out={folder / 'speed.json'}", *arguments]
    )
    (workload,) = json.loads((folder / "speed.json").read_text(encoding="utf-8"))[command.__name__][
        "workloads"
    ].values()
    return workload


@pytest.mark.parametrize("sampler", ["independent", "node_wise"])
def test_all_arms_find_the_same_gradient_and_ours_computes_least(speed, sampler, tmp_path, monkeypatch):
    workloads = speed("workloads")
    short = replace(workloads.WORKLOADS["branching"], sampler=getattr(workloads, sampler), level=0, tasks=2)
    monkeypatch.setitem(workloads.WORKLOADS, "branching", short)
    monkeypatch.setattr(speed("training"), "measure_rates", lambda *_: speed("floors").Rates(1e12, 1e12))
    result = measure(speed("training"), tmp_path, "--workload=branching")
    stock, padded, ours = result["arms"].values()
    assert ours["grad_norm"] > 0
    assert [stock["grad_norm"], padded["grad_norm"]] == pytest.approx([ours["grad_norm"]] * 2, rel=1e-3)
    assert (
        stock["tokens_computed"]["rollout"] > padded["tokens_computed"]["rollout"] > ours["tokens_computed"]["rollout"]
    )
    assert padded["tokens_computed"]["update"] > ours["tokens_computed"]["update"]
    assert 0 < result["ours_with_half_tied"]["tokens"]["trained"] < result["tokens"]["trained"]


def test_the_replies_of_a_group_part_at_once(speed):
    workloads, tokenizer = speed("workloads"), speed("subjects").load_tokenizer("tiny")
    (group,) = workloads.Script(workloads.WORKLOADS["ecommerce"], tokenizer).groups
    first, *others = sorted(episode.turns[0].token_ids for episode in group.episodes)
    for a, b in zip([first, *others], others, strict=False):
        assert len(tokenizer.decode(a[: shared_length(a, b)]).removeprefix("<think>")) <= 1
    assert workloads.advantages(group).all()


def test_a_cells_time_is_split_among_parts_that_all_occur(speed, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    settings = "{model: nano, level: 0, steps: 1, warm_start_steps: 2, eval_episodes: 4, per_device_train_batch_size: 8"
    recipe.write_text(settings + ", beta: 0.1, environments: [doctor_patient-v0], methods: [grpo]}", encoding="utf-8")
    seconds = speed("cell").measure(with_inputs(next(read_recipe(str(recipe)).jobs())))
    assert all(value > 0 for value in seconds.values()) and seconds["Of all, scoring"] < seconds["Cell"]
