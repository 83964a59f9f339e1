import json
import shutil
from pathlib import Path

import pytest
import torch
import trl
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, TrainerCallback

from marl_agents import load_policies, read_episodes, rollout
from marl_agents.rollouts import started
from marl_envs import DataError, UsageError, make
from marl_envs.data.holdout import hold_out
from marl_trainers import MultiAgentGRPOConfig
from marl_trainers.run.warm_start import nano_cache
from support import chat_server, completion, has_kernels, plain_logprobs, small_model


def weights(trainer, part=""):
    return {name: value.detach().clone() for name, value in trainer.model.named_parameters() if part in name}


def same(a, b):
    assert a and a.keys() == b.keys()
    return all(torch.equal(a[name], b[name]) for name in a)


def metrics(trainer):
    lines = Path(trainer.args.output_dir, "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def test_it_is_a_trl_trainer_and_logs_each_role_to_callbacks(build):
    class Listener(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            heard.append(logs)

    heard = []
    trainer = build(temperature=0.6, trainer={"callbacks": [Listener()]})
    trainer.train()
    assert isinstance(trainer, trl.GRPOTrainer) and isinstance(trainer.args, trl.GRPOConfig)
    names = ("reward/vowels", "grad_norm", "turns", "tied_groups", "parse_failures")
    for entry in (heard[0], metrics(trainer)[0]):
        assert {f"{role}/{name}" for role in ("left", "right") for name in names} <= entry.keys()
        assert entry["log_ratio"] < 1e-5 and entry["clip_ratio/region_mean"] == 0 and entry["left/grad_norm"] > 0


@pytest.mark.parametrize(
    "setting",
    [
        {"top_p": 0.8}, {"top_k": 50}, {"repetition_penalty": 1.1}, {"loss_type": "other"},
        {"scale_rewards": "none"}, {"gradient_accumulation_steps": 2}, {"top_entropy_quantile": 0.5},
        {"use_adaptive_entropy": True}, {"num_train_epochs": 1}, {"use_bias_correction_kl": True}, {"weights": "each"},
        {"num_generations": 0}, {"num_iterations": 3}, {"max_steps": -1}, {"eval_split": "train"},
        {"per_device_train_batch_size": 12, "num_generations": 8}, {"pad_to_multiple_of": 64},
    ],
    ids=str,
)  # fmt: skip
def test_an_option_that_cannot_be_honoured_is_refused(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        MultiAgentGRPOConfig(**setting)


def test_a_batch_gives_way_to_the_algorithms_group_size_but_not_to_the_users(build, caplog):
    trainer = build("joyagents", num_generations=None, per_device_train_batch_size=12)
    assert (trainer.args.num_generations, trainer.args.per_device_train_batch_size) == (5, 10)
    assert "per_device_train_batch_size is 10, not 12" in caplog.text
    with pytest.raises(UsageError, match=r"per_device_train_batch_size \(8\) must be a multiple"):
        build("joyagents", num_generations=5)


def test_any_group_size_goes_with_validation(build):
    """TRL wants its own evaluation batch, of 8, to hold whole groups."""
    trainer = build(num_generations=3, per_device_train_batch_size=3, eval_episodes=4, eval_steps=1, max_steps=1)
    trainer.train()
    assert [entry["step"] for entry in metrics(trainer) if "eval_success" in entry] == [0, 1]


def test_both_adapters_move_and_a_frozen_one_does_not(build):
    for policies, moving in [({}, {"left", "right"}), ({"right": "frozen"}, {"left"})]:
        trainer = build(weights="lora", weight_decay=0.1, trainer={"policies": policies})
        before = {part: weights(trainer, part) for part in (".left.", ".right.", "base_layer")}
        trainer.train()
        assert {part.strip(".") for part in before if not same(before[part], weights(trainer, part))} == moving


@pytest.mark.parametrize(
    ("settings", "last_layer"),
    [
        ({}, ".layers.1."),
        ({"kind": "gpt2"}, ".h.1."),
        ({"weights": "separate", "activation_checkpointing": True}, ".layers.1."),
    ],
)
def test_only_the_last_layers_learn_at_half_the_depth(build, settings, last_layer):
    trainer = build(trained_depth=0.5, warm_start_steps=2, warm_start_batch_size=2, **settings)
    before = weights(trainer)
    trainer.train()
    moved = {name for name, value in weights(trainer).items() if not torch.equal(value, before[name])}
    assert moved == {name for name in before if last_layer in name} and moved


def test_nano_learns_whole_in_its_warm_start_whatever_the_depth(build):
    settings = {"model": "nano", "warm_start_steps": 2, "warm_start_batch_size": 2}
    half, warmed = build(trained_depth=0.5, **settings), build(max_steps=0, **settings)
    untaught = weights(half, "layers.0.")
    half.train(), warmed.train()
    assert same(weights(half, "layers.0."), weights(warmed, "layers.0.")) and not same(weights(half), weights(warmed))
    assert not same(weights(half, "layers.0."), untaught)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"trained_depth": 0}, "above 0"),
        ({"trained_depth": 15}, "at most 1"),
        ({"trained_depth": 0.5, "weights": "lora"}, "not for adapters"),
    ],
)
def test_a_depth_that_cannot_be_honoured_is_refused(build, settings, cause):
    with pytest.raises(UsageError, match=cause):
        build(**settings)


def test_a_frozen_role_on_shared_weights_keeps_playing_as_it_began(build):
    trainer = build(trainer={"policies": {"right": "frozen"}})
    trainer.train()
    start = AutoModelForCausalLM.from_pretrained(Path(trainer.args.output_dir, "start"))
    (episode,) = rollout(started(trainer._holdout.train, [0]), trainer._roster.sampled)
    for turn in episode.turns:
        unchanged = turn.logprobs == pytest.approx(plain_logprobs(start, turn).tolist(), abs=1e-4)
        assert unchanged == (turn.role == "right")


def test_a_scripted_role_makes_no_model_call_and_roles_sample_their_own_way(build):
    trainer = build(trainer={"policies": {"left": "expert"}}, roles={"right": {"max_completion_length": 2}})
    trainer.train()
    examples = trainer._collect(0)
    assert {example.turn.role for example in examples} == {"right"}
    assert max(len(example.turn.token_ids) for example in examples) == 2
    assert "left/tokens" not in metrics(trainer)[0] and metrics(trainer)[0]["left/turns"] >= 1


def test_a_partners_server_faults_are_counted_and_training_goes_on(build):
    calls = iter(range(10**6))
    with chat_server(lambda _: (400, {}) if next(calls) % 9 == 8 else completion("a")) as spec:
        trainer = build(trainer={"policies": {"left": spec}})
        trainer.train()
    assert trainer.state.global_step == 2 and sum(entry["faults"] for entry in metrics(trainer)) > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": 0.1},
        {"weights": "lora", "beta": 0.1},
        {"weights": "lora", "model": "nano", "num_iterations": 2},
        {"trainer": {"peft_config": LoraConfig(r=2, target_modules=["q_proj"]), "policies": {"left": "frozen"}}},
        {"trained_depth": 0.5, "beta": 0.1},
    ],
    ids=["shared", "adapters", "nano with reuse", "one adapter", "half the layers"],
)
def test_two_steps_and_a_resume_equal_four(build, settings):
    settings = settings | {"warm_start_steps": 2, "warm_start_batch_size": 2}
    whole, first = build(max_steps=4, **settings), build(max_steps=2, **settings)
    whole.train(), first.train()
    resumed = build(max_steps=4, output_dir=first.args.output_dir, **settings)
    resumed.train(resume_from_checkpoint=True)
    assert same(weights(whole), weights(resumed)) and not same(weights(whole), weights(first))
    losses = [
        [(entry["step"], entry["loss"]) for entry in metrics(t) if entry["phase"] == "rl"] for t in (whole, resumed)
    ]
    assert losses[0] == losses[1] and len(losses[0]) == 4


@pytest.mark.parametrize("kind", ["shared", "lora"])
def test_the_kl_reference_is_the_warm_started_policy(build, kind):
    trainer = build(weights=kind, beta=0.1, warm_start_steps=20, warm_start_batch_size=2, temperature=2.0)
    trainer.train()
    warm, rl = ([entry for entry in metrics(trainer) if entry["phase"] == phase] for phase in ("warm_start", "rl"))
    assert warm[-1]["loss"] < warm[0]["loss"] - 0.5
    assert rl[0]["kl"] < 1e-9 < 1e-5 < rl[1]["kl"]


def test_an_interrupted_save_loses_no_finished_checkpoint(build, monkeypatch):
    trainer = build(max_steps=3, save_steps=1, save_total_limit=1)
    save = trainer._save_optimizer_and_scheduler

    def interrupted(folder):
        if trainer.state.global_step == 2:
            raise KeyboardInterrupt
        save(folder)

    monkeypatch.setattr(trainer, "_save_optimizer_and_scheduler", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert [path.name for path in Path(trainer.args.output_dir).glob("*checkpoint*")] == ["checkpoint-1"]
    resumed, whole = build(max_steps=3, output_dir=trainer.args.output_dir), build(max_steps=3)
    resumed.train(True), whole.train()
    assert same(weights(resumed), weights(whole))
    assert [entry["step"] for entry in metrics(resumed)] == [1, 2, 3]
    stored = [list(read_episodes(Path(t.args.output_dir, "episodes.jsonl"))) for t in (resumed, whole)]
    assert stored[0] == stored[1]


@pytest.mark.skipif(not has_kernels(torch.float32), reason="the kernels cannot be built here")
def test_without_bfloat16_a_run_multiplies_in_integers_unless_it_asks_for_float32(build, tokenizer, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    gaps = {}
    for bf16 in (None, False):
        model = small_model(tokenizer, hidden_size=128)
        trainer = build(model=model, trainer={"processing_class": tokenizer}, bf16=bf16)
        trainer.train()
        (episode,) = rollout(started(trainer._holdout.train, [0]), trainer._roster.local)
        gaps[bf16] = max((torch.tensor(t.logprobs) - plain_logprobs(model, t)).abs().max() for t in episode.turns)
    assert gaps[False] < 2e-5 < gaps[None] < 1e-2


def test_a_run_folder_is_neither_overwritten_nor_resumed_as_another_experiment(build):
    first = build()
    first.train()
    folder = Path(first.args.output_dir)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match="already holds a run"):
        build(output_dir=str(folder)).train()
    with pytest.raises(UsageError, match="with seed=1: it ran with 0"):
        build(output_dir=str(folder), seed=1).train(True)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("kind", ["shared", "lora"])
def test_saved_weights_load_plainly_and_as_a_policy_after_a_move(build, kind, tmp_path, monkeypatch):
    monkeypatch.setattr("marl_agents.local.models.best_dtype", lambda device: torch.float32)
    trainer = build(weights=kind, trainer={"policies": {"left": "frozen"}}, warm_start_steps=3, warm_start_batch_size=2)
    trainer.train()
    trainer.save_model(str(tmp_path / "export"))
    moved, env = Path(shutil.move(trainer.args.output_dir, tmp_path / "moved")), trainer._holdout.train
    (expected,) = rollout(started(env, [0]), trainer._roster.greedy)
    for folder in (moved, tmp_path / "export"):
        (played,) = rollout(started(env, [0]), load_policies(env, str(folder)))
        for ours, theirs in zip(played.turns, expected.turns, strict=True):
            assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    plain = AutoModelForCausalLM.from_pretrained(moved / ("base" if kind == "lora" else "final"))
    plain = PeftModel.from_pretrained(plain, moved / "final" / "right") if kind == "lora" else plain
    assert expected.turns[1].logprobs == pytest.approx(plain_logprobs(plain, expected.turns[1]).tolist(), abs=1e-4)


def test_all_tied_groups_are_explained_and_move_nothing(build, caplog):
    trainer = build(env=make("math_hier-v0", level=0, max_turns=1), weight_decay=0.1)
    before = weights(trainer)
    trainer.train()
    assert metrics(trainer)[0]["tied_groups"] == 1 and "try a lower level" in caplog.text
    assert same(before, weights(trainer))


def test_an_overflow_is_counted_but_a_long_first_prompt_stops_the_run_before_it_writes(build):
    trainer = build(env=make("math_hier-v0", level=0), context_length=60)
    trainer.train()
    assert [entry["overflows"] for entry in metrics(trainer)] == [8, 8]
    rows = [{"question": f"{n}?" * (400 if n == 37 else 1), "answer": 1} for n in range(60)]
    trainer = build(env=make("math_hier-v0", level=0, data=rows))
    with pytest.raises(UsageError, match="first prompt of task 37"):
        trainer.train()
    assert not list(Path(trainer.args.output_dir).glob("*"))


def test_the_nano_warm_start_is_cached_and_the_same(build):
    runs = [build(model="nano", warm_start_steps=3, warm_start_batch_size=2, seed=seed) for seed in (7, 7, 8)]
    for run in runs:
        run.train()
    assert [any(entry["phase"] == "warm_start" for entry in metrics(run)) for run in runs] == [True, False, True]
    assert same(weights(runs[0]), weights(runs[1]))
    cached = nano_cache(runs[0]._roster, runs[0].plan.start)
    assert 300_000 <= AutoModelForCausalLM.from_pretrained(cached).num_parameters() <= 5_000_000


def test_training_never_sees_a_held_out_task(caplog):
    rows = [{"question": f"What is {n} + 0?", "answer": n} for n in range(300)]

    def answers(env):
        return {int(task.answer) for task in env.tasks}

    carved = hold_out(make("math_hier-v0", data=rows), {})
    parts = [answers(env) for env in (carved.train, carved.validation, carved.tests["test"])]
    assert sorted(n for part in parts for n in part) == list(range(300)) and min(map(len, parts)) > 15
    assert answers(hold_out(make("math_hier-v0", data=rows[::-1]), {}).tests["test"]) == parts[2]

    shouted = [{**row, "question": row["question"].upper()} for row in rows[:50]]
    named = hold_out(make("math_hier-v0", data=rows), {"mine": shouted})
    assert min(answers(named.train) | answers(named.validation)) >= 50
    assert named.dropped > 30 and f"dropped {named.dropped} of" in caplog.text

    published = hold_out(make("math_hier-v0", data={"train": rows[:200], "test": rows[200:]}), {})
    assert answers(published.tests["test"]) == set(range(200, 300)) and max(answers(published.validation)) < 200
    with pytest.raises(DataError, match="no task is left"):
        hold_out(make("math_hier-v0", data=rows), {"all": rows})
