"""`use_vllm`: TRL's own code sends full weights to a mock of vLLM, which samples from them."""

import sys
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig
from transformers import TrainerCallback

from marl_envs import UsageError
from marl_trainers import MultiAgentGRPOConfig
from support import plain_logprobs, same_weights, small_model
from vllm_mocks import SMALL, WeightServer, installed, serving

SYNCED = SMALL | {"use_vllm": True, "weights": "shared"}


@pytest.fixture(scope="module")
def model(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("model")
    tokenizer.save_pretrained(folder)
    small_model(tokenizer, num_hidden_layers=1).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def started(monkeypatch):
    monkeypatch.setattr("marl_agents.local.policy.LocalPolicy.act", None)
    with installed() as started:
        yield started


def assert_on_policy(trainer):
    steps = [entry for entry in trainer.state.log_history if "loss" in entry]
    assert len(steps) == 2 and trainer.args.importance_cap == 2 and trainer.args.use_vllm
    assert all(entry["faults"] == 0 and entry["log_ratio"] < 1e-5 < entry["grad_norm"] for entry in steps)


@pytest.mark.parametrize("weights", ["shared", "lora", "separate"])
def test_each_role_plays_on_its_latest_weights_and_vllm_sleeps_through_the_update(build, model, started, weights):
    asleep = []

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            asleep.append(started[0].asleep)

    settings = {"weights": weights, "vllm_enable_sleep_mode": True, "roles": {"left": {"temperature": 0.6}}}
    trainer = build(model=model, trainer={"callbacks": [Watch()]}, **SYNCED | settings)
    trainer.train()
    assert_on_policy(trainer)
    (llm,) = started
    assert asleep == [True, True] and llm.wakings == 3  # the check, and two rollouts of several turns each
    assert llm.syncs == 3 if weights == "shared" else llm.syncs >= 6


def test_a_frozen_role_plays_as_it_began_and_a_full_context_ends_the_episode(build, model, started, tokenizer):
    trainer = build(model=model, trainer={"policies": {"right": "frozen"}}, max_steps=1, **SYNCED)
    trainer.train()
    (group,) = trainer._experience.collect(1).groups
    start = small_model(tokenizer, num_hidden_layers=1)
    for turn in group.turns:
        as_at_start = turn.logprobs == pytest.approx(plain_logprobs(start, turn).tolist(), abs=1e-4)
        assert (as_at_start, turn.policy_version) == ((True, 0) if turn.role == "right" else (False, 1))
    left = trainer._roster.local["left"]
    left.context_length = len(group.turns[0].prompt_ids) + 1
    (group,) = trainer._experience.collect(1).groups
    assert {len(turn.token_ids) for turn in group.turns if turn.role == "left"} == {1}
    assert {len(episode.turns) for episode in group.episodes} == {2}


def test_trls_settings_reach_vllm_and_a_resume_shares_it_and_repeats_the_run(build, model, started):
    settings = SYNCED | {"vllm_gpu_memory_utilization": 0.5, "vllm_model_impl": "auto", "context_length": 200}
    unbroken = build(model=model, seed=7, **settings)
    unbroken.train()
    assert_on_policy(unbroken)
    assert torch.initial_seed() == 7
    stopped = build(model=model, seed=7, max_steps=1, **settings)
    stopped.train()
    resumed = build(model=model, seed=7, output_dir=stopped.args.output_dir, **settings)
    resumed.train(True)
    assert same_weights(resumed, unbroken)
    (llm,) = started
    expected = {"gpu_memory_utilization": 0.5, "model_impl": "auto", "max_model_len": 200, "enable_sleep_mode": False}
    assert expected.items() <= llm.options.items()


def test_a_server_gets_the_weights_through_trls_client(build, model, tokenizer):
    server = WeightServer(small_model(tokenizer, seed=1, num_hidden_layers=1))
    with serving(server) as url, installed(server):
        address = {"vllm_mode": "server", "vllm_server_host": "127.0.0.1", "vllm_server_port": int(url.split(":")[2])}
        trainer = build(model=model, temperature=0.8, **SYNCED | address | {"weights": "lora"})
        trainer.train()
        assert_on_policy(trainer)
        server.up = False
        with pytest.raises(UsageError, match="cannot send the weights to vLLM: Request failed: 404"):
            trainer._collect(2)


def test_weights_that_do_not_arrive_stop_the_run(build, model, started, monkeypatch):
    monkeypatch.setattr("vllm_mocks.LLM.load_weights", lambda *_: None)
    with pytest.raises(UsageError, match=r"from vLLM are .* from the trainer's"):
        build(model=model, **SYNCED | {"learning_rate": 0.3}).train()


@pytest.mark.skipif("vllm" in sys.modules, reason="vLLM is installed")
def test_without_vllm_the_run_says_so_and_writes_nothing(build, model):
    trainer = build(model=model, **SYNCED)
    with pytest.raises(UsageError, match=r"pip install trl\[vllm\]"):
        trainer.train()
    assert not list(Path(trainer.args.output_dir).glob("*"))


def test_what_one_vllm_cannot_hold_is_refused(build, model, tokenizer):
    other = {"model": {"left": model, "right": small_model(tokenizer)}, "weights": "separate"}
    for message, settings in [
        ("name its folder", {"model": None}),
        ("from the same one", other | {"trainer": {"processing_class": tokenizer}}),
        ("must be LoRA", {"trainer": {"peft_config": IA3Config()}}),
        ("modules_to_save", {"trainer": {"peft_config": LoraConfig(modules_to_save=["norm"])}}),
        ("no co-training, rollout_server or use_vllm", {"pool_share": 0.5}),
        ("co-training does not go with use_vllm", {"algorithm": "mrlx", "weights": "separate"}),
    ]:
        with pytest.raises(UsageError, match=message):
            build(**SYNCED | {"model": model} | settings)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"use_vllm": False, "vllm_enable_sleep_mode": True}, "vllm_enable_sleep_mode needs use_vllm=true"),
        ({"use_vllm": False, "vllm_mode": "server"}, "vllm_mode needs use_vllm=true"),
        ({"vllm_mode": "server", "vllm_enable_sleep_mode": True}, "and vllm_mode=colocate"),
        ({"vllm_group_port": 1}, "and vllm_mode=server"),
        ({"vllm_mode": "colocated"}, "colocated"),
        ({"vllm_gpu_memory_utilization": 30}, "a share of a GPU"),
        ({"vllm_tensor_parallel_size": 2}, "unequal numbers of turns"),
        ({"vllm_max_model_length": 100}, "set context_length"),
        ({"vllm_importance_sampling_correction": False}, "set importance_cap"),
        ({"vllm_structured_outputs_regex": "a"}, "cannot honour"),
        ({"rollout_server": "anywhere"}, "not both"),
        ({"num_iterations": 2}, "use_vllm needs num_iterations=1"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(setting, message):
    with pytest.raises(UsageError, match=message):
        MultiAgentGRPOConfig(**{"use_vllm": True} | setting)
