"""From what a user asks to the frozen plan, and from a plan to a shared start."""

import json
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path

import pytest
import torch

import marl_envs
from marl_envs import UsageError
from marl_trainers import MultiAgentGRPOConfig
from marl_trainers.algorithm import find_algorithm
from marl_trainers.folder import RunFolder
from marl_trainers.models import teacher
from marl_trainers.run.starts import start_key
from marl_trainers.settings.config import settings_to_resume
from marl_trainers.settings.plan import Plan, part_of
from marl_trainers.settings.request import Request
from support import ROOT, same_weights

WARM = {"warm_start_steps": 2, "warm_start_batch_size": 2}
SUMS = [{"question": f"{n} + 1", "answer": n + 1} for n in range(30)]


def with_defaults(**defaults):
    return replace(find_algorithm("grpo"), defaults=defaults)


def rates_of(trainer, resume=None):
    """The learning rate of each step of its run, as a share of the one that is set."""
    trainer.train(resume)
    logged = RunFolder(trainer.args.output_dir).read_metrics()
    return [entry["learning_rate"] / trainer.args.learning_rate for entry in logged if "loss" in entry]


@pytest.fixture
def many_tasks(monkeypatch):
    """Loaded tasks on which the tests' model gets the preset of a small model on many."""
    monkeypatch.setattr("marl_trainers.settings.resolve.TINY", 1)
    monkeypatch.setattr("marl_trainers.settings.resolve._FEW_TASKS", 1)
    return marl_envs.make("math_hier-v0", level=0, data=SUMS)


def test_every_field_of_the_config_has_a_part():
    assert [option.name for option in fields(MultiAgentGRPOConfig) if part_of(option.name) is None] == []


def test_an_algorithms_defaults_hold_unless_the_user_names_the_setting(build):
    algorithm = with_defaults(epsilon=0.01, num_iterations=3, temperature=0.5, beta=0.2)
    trainer = build(algorithm, epsilon=0.2, max_steps=7)  # 0.2 is TRL's default too
    assert (trainer.epsilon_low, trainer.beta, trainer.plan.start.temperature) == (0.2, 0.2, 0.5)
    assert (trainer.args.num_iterations, trainer.args.max_steps, trainer.args.save_steps) == (3, 6, 9)
    with pytest.raises(AttributeError, match="frozen"):
        trainer.plan.update.beta = 0
    with pytest.raises(UsageError, match="did you mean epsilon"):
        build(with_defaults(epsilom=0.1))


def test_settings_of_a_memory_turn_it_on(build):
    assert build(memory_kwargs={"capacity": 3})._roster.memories and not build()._roster.memories


def test_a_config_knows_what_was_asked_of_it():
    args = MultiAgentGRPOConfig("out", epsilon=0.2, learning_rate=None, save_total_limit=None)
    args.beta, args.roles["left"] = 0.5, {"temperature": 2}
    expected = {"output_dir": "out", "epsilon": 0.2, "save_total_limit": None, "beta": 0.5, "roles": args.roles}
    assert args.asked() == expected
    assert "loss_type" not in replace(args, seed=4).asked() and replace(args, seed=4).asked()["seed"] == 4


def test_runs_pool_when_only_their_seed_and_place_differ():
    config = RunFolder(ROOT / "tests" / "stored" / "format-1" / "run").read_config()

    def experiment(**changes):
        return Plan.of(config | {"args": config["args"] | changes}).experiment

    assert experiment() == experiment(seed=9, output_dir="x", eval_steps=3, bf16=True)
    assert all(experiment() != experiment(**{name: 7}) for name in ("max_steps", "beta", "eval_episodes", "lora_rank"))
    assert settings_to_resume(config)["warm_start_teacher"] == "noisy"


def test_a_start_is_keyed_by_all_that_bears_on_it_and_nothing_else():
    def key(algorithm="grpo", data=SUMS, policies=None, **asked):
        return start_key(Request("nano", marl_envs.make("math_hier-v0", data=data), algorithm, asked, policies))

    same = [key("rema", seed=3, max_steps=9), key(weights="shared"), key(policies={"reasoner": "frozen"})]
    different = [key(with_defaults(memory=True)), key(weights="lora"), key(data=SUMS[1:]), key(eval_episodes=3)]
    assert set(same) == {key()} and len({key(), *different}) == 5


@pytest.mark.parametrize("defaults", [{"memory": True, "weights": "separate"}, {"weights": "lora", "beta": 0.1}])
def test_a_run_from_a_shared_start_equals_a_plain_run_and_plays_no_teacher(build, tmp_path, monkeypatch, defaults):
    settings = WARM | {"model": "nano", "eval_episodes": 2, "max_completion_length": None, "score_base": False}
    plain, shared = build(with_defaults(**defaults), **settings), {"start": tmp_path / "start"}
    plain.train()
    build(with_defaults(**defaults, epsilon=0.1), trainer=shared, **settings).prepare_start()
    monkeypatch.setattr(teacher, "demonstrations", None)
    cell = build(with_defaults(**defaults), trainer=shared, **settings)
    cell.train()
    assert same_weights(plain, cell)
    assert cell.result | {"seconds": 0} == plain.result | {"seconds": 0} and cell.plan.fixed == plain.plan.fixed
    resumed = build(with_defaults(**defaults), output_dir=plain.args.output_dir, max_steps=3, **settings)
    assert resumed.train(True).global_step == 3
    with pytest.raises(UsageError, match="prepared with other settings"):
        build(with_defaults(**defaults), trainer=shared, seed=1, **settings).train()


def test_a_resume_keeps_what_the_defaults_were(build):
    first = build(with_defaults(memory=True, epsilon=0.1))
    first.train()
    resumed = build(with_defaults(epsilon=0.3), output_dir=first.args.output_dir, max_steps=3, learning_rate=None)
    resumed.train(True)
    assert (resumed.args.memory, resumed.args.epsilon, resumed.args.learning_rate) == (True, 0.1, 1e-2)


def test_the_teacher_errs_only_for_nano_on_generated_tasks(build):
    loaded, generated = (marl_envs.make("math_hier-v0", level=0, data=data) for data in (SUMS, None))
    trainers = [build(env=generated, model="nano"), build(env=loaded, model="nano"), build(env=generated)]
    assert [trainer.args.warm_start_teacher for trainer in trainers] == ["noisy", "expert", "expert"]


def test_the_teacher_plays_every_loaded_task_before_any_again():
    env = marl_envs.make("math_hier-v0", level=0, data=SUMS)
    played = [episode.task_id for episode in islice(teacher.demonstrations(env, "expert", env.roles, 0), 60)]
    assert len(set(played[:30])) == len(set(played[30:])) == 30 and played[:30] != played[30:]


def test_a_small_model_is_taught_more_episodes_of_loaded_tasks(build, monkeypatch):
    monkeypatch.setattr("marl_trainers.settings.resolve.TINY", 1)
    envs = (marl_envs.make("math_hier-v0", level=0, data=data) for data in (SUMS, None))
    chosen = [build(env=env, warm_start_steps=None).args for env in envs]
    assert [(args.warm_start_steps, args.warm_start_batch_size) for args in chosen] == [(100, 8), (130, 4)]


def test_a_small_model_meets_all_of_many_tasks_with_half_its_layers(build, monkeypatch):
    monkeypatch.setattr("marl_trainers.settings.resolve.TINY", 1)
    sums = [{"question": f"{n} + 1", "answer": n + 1} for n in range(1200)]
    many, few = (marl_envs.make("math_hier-v0", level=0, data=data) for data in (sums, SUMS))
    trainer = build(env=many, warm_start_steps=None)
    assert trainer.args.warm_start_steps * trainer.args.warm_start_batch_size >= len(trainer._holdout.train.tasks) > 800
    others = [build(env=few), build(env=many, weights="lora"), build(env=many, trained_depth=1)]
    assert [each.args.trained_depth for each in (trainer, *others)] == [0.5, 1, 1, 1]
    monkeypatch.setattr("marl_trainers.models.loading.Base.layers", [])
    assert build(env=many).args.trained_depth == 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_steps": 1}, [1]),
        ({"max_steps": 4}, [1, 0.75, 0.5, 0.25]),
        ({"max_steps": 3, "warmup_steps": 1}, [0, 1, 0.5]),
        ({"max_steps": 3, "lr_scheduler_type": "constant_with_warmup"}, [1, 1, 1]),
    ],
)
def test_on_many_tasks_the_rate_falls_unless_a_schedule_is_named(build, many_tasks, settings, expected):
    assert rates_of(build(env=many_tasks, **settings)) == pytest.approx(expected)


def test_only_a_long_run_on_many_tasks_warms_up(build, many_tasks):
    chosen = [build(env=many_tasks, max_steps=steps).args for steps in (None, 10, 1000)] + [build(max_steps=1000).args]
    assert [(args.max_steps, args.warmup_steps) for args in chosen] == [(60, 3), (10, 1), (1000, 3), (1000, 0)]
    assert [args.lr_scheduler_type for args in chosen] == ["linear"] * 3 + ["constant_with_warmup"]


def test_on_many_tasks_the_temperature_is_lower_unless_it_is_named_or_vllm_samples(build, many_tasks):
    def temperature(*algorithm, **settings):
        return build(*algorithm, **settings)._roster.local["reasoner"].sampling.temperature

    assert temperature(env=many_tasks) == 0.7
    assert temperature(env=marl_envs.make("math_hier-v0", level=0)) == 1
    assert temperature(env=many_tasks, temperature=1.0) == 1
    assert temperature(with_defaults(temperature=1.0), env=many_tasks) == 1
    assert temperature(env=many_tasks, weights="lora", rollout_server="http://127.0.0.1:1/v1") == 1


def test_a_run_keeps_the_schedule_and_temperature_that_it_began_with(build, many_tasks, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("marl_trainers.settings.resolve._FEW_TASKS", len(SUMS))
        first = build(env=many_tasks, max_steps=1)
        first.train()
    resumed = build(env=many_tasks, output_dir=first.args.output_dir, max_steps=10)
    assert rates_of(resumed, True) == [1] * 10
    assert (resumed.args.temperature, resumed.args.warmup_steps) == (1, 0)


def test_a_run_whose_rate_has_fallen_learns_again_with_more_steps(build):
    first = build(max_steps=2, lr_scheduler_type="linear")
    first.train()
    resumed = build(output_dir=first.args.output_dir, max_steps=4, lr_scheduler_type="linear")
    assert rates_of(resumed, True) == pytest.approx([1, 0.5, 0.5, 0.25])


def test_a_run_that_stored_no_depth_goes_on_with_every_layer(build, monkeypatch):
    env = marl_envs.make("math_hier-v0", level=0, data=SUMS)
    first = build(env=env, max_steps=1)
    first.train()
    stored = Path(first.args.output_dir, "config.json")
    config = json.loads(stored.read_bytes())
    del config["args"]["trained_depth"]
    stored.write_text(json.dumps(config), encoding="utf-8")
    monkeypatch.setattr("marl_trainers.settings.resolve.TINY", 1)
    monkeypatch.setattr("marl_trainers.settings.resolve._FEW_TASKS", 1)
    with pytest.raises(UsageError, match=r"trained_depth=0\.5: it ran with 1"):
        build(env=env, output_dir=first.args.output_dir, trained_depth=0.5).train(True)
    resumed = build(env=env, output_dir=first.args.output_dir)
    assert resumed.train(True).global_step == 2
    assert (resumed.args.trained_depth, build(env=env).args.trained_depth) == (1, 0.5)


def test_the_teacher_is_never_judged(build):
    judged = []
    env = marl_envs.make("math_hier-v0", level=0, data=SUMS, judge=lambda *given: judged.append(given) or 0.0)
    build(env=env, model="nano", max_steps=0, trainer={"policies": {"reasoner": "expert"}}, **WARM).train()
    assert not judged


def test_a_game_with_no_script_trains_from_a_ready_model(build):
    class Unscripted(type(build()._roster.env.game)):
        script = marl_envs.Game.script

    trainer = build(env=Unscripted, warm_start_steps=None, max_steps=1)
    assert trainer.train().global_step == 1 and trainer.args.warm_start_steps == 0
    for settings in ({"model": "nano"}, WARM):
        with pytest.raises(UsageError, match="has no script"):
            build(env=Unscripted, **settings)


def test_a_run_as_the_model_brings_its_level_and_is_not_scored_on_what_it_learned(build):
    first = build(env=marl_envs.make("math_hier-v0", level=0, data=SUMS), max_steps=0)
    first.train()
    options = {"eval_data": {"all": SUMS}, "env_kwargs": {}}
    second = build(env="math_hier-v0", model=first.args.output_dir, trainer=options)
    learned, scored = ({t.question for t in env.tasks} for env in (first._holdout.train, second._holdout.tests["all"]))
    assert second.plan.start.options["level"] == 0 and len(learned | scored) == 30 and not learned & scored


def test_the_warm_start_recomputes_activations_and_scales_a_float16_loss(build, monkeypatch):
    scaled = []
    monkeypatch.setattr(
        torch.amp.GradScaler,
        "scale",
        lambda s, loss, scale=torch.amp.GradScaler.scale: scaled.append(s.get_scale()) or scale(s, loss),
    )
    trainer = build(fp16=True, activation_checkpointing=True, max_steps=0, **WARM)
    calls = []
    trainer.model.model.layers[0].mlp.up_proj.register_forward_pre_hook(lambda *_: calls.append(1))
    trainer.train()
    assert scaled[0] > 1 and len(calls) == 2 * len(scaled)


def test_no_secret_reaches_the_run_folder_or_a_tracker(build):
    first = build(max_steps=0)
    first.train()
    trainer = build(model=first.args.output_dir, model_init_kwargs={"token": "made-up-hub-token"}, max_steps=1)
    trainer.train()
    stored = b"".join(file.read_bytes() for file in Path(trainer.args.output_dir).rglob("*") if file.is_file())
    assert b"made-up" not in stored and "made-up" not in json.dumps(trainer.args.to_dict())
