"""An interrupted warm start goes on from its checkpoint, and ends as an unbroken one does."""

import functools
import shutil
from unittest import mock

import pytest
import torch

from marl_envs import UsageError
from marl_trainers.folder import RunFolder
from support import same_weights, small_model

STEPS = 6


@pytest.fixture
def build(build, monkeypatch):
    monkeypatch.setattr("marl_trainers.run.warm_checkpoint.SAVE_SECONDS", 0)
    monkeypatch.setattr("marl_trainers.run.warm_start.keep", lambda cache, write: None)  # nano must really learn
    return functools.partial(build, warm_start_steps=STEPS, warm_start_batch_size=2, max_steps=0, seed=4242)


def train(trainer, *, resume=False, interrupted_in=None):
    """Returns how many steps of the warm start were begun."""
    clip = torch.nn.utils.clip_grad_norm_

    def step(*arguments):
        if counted.call_count == interrupted_in:
            raise KeyboardInterrupt
        return clip(*arguments)

    with mock.patch("torch.nn.utils.clip_grad_norm_", side_effect=step) as counted:
        trainer.train(resume)
    return counted.call_count


def interrupt(trainer, step):
    with pytest.raises(KeyboardInterrupt):
        train(trainer, interrupted_in=step)
    return RunFolder(trainer.args.output_dir)


@pytest.mark.parametrize(
    "settings",
    [{}, {"weights": "lora"}, {"weights": "separate"}, {"trained_depth": 0.5}, {"model": "nano", "weights": "lora"}],
    ids=str,
)
def test_a_resume_takes_only_the_steps_that_are_left_and_ends_the_same(build, settings):
    whole = build(**settings)
    assert train(whole) == STEPS
    folder = interrupt(build(**settings), 4)
    resumed = build(output_dir=str(folder.path), **settings)
    assert train(resumed, resume=True) == STEPS - 3
    assert same_weights(resumed, whole)
    assert folder.read_metrics() == RunFolder(whole.args.output_dir).read_metrics()
    assert not list(folder.path.glob("*warm-start*"))


def test_a_model_that_has_ended_its_warm_start_does_not_learn_again(build, tokenizer):
    def two_models(**settings):
        models = {"left": small_model(tokenizer, "llama"), "right": small_model(tokenizer, "qwen3")}
        return build(model=models, weights="separate", trainer={"processing_class": tokenizer}, **settings)

    whole = two_models()
    assert train(whole) == 2 * STEPS
    folder = interrupt(two_models(), STEPS + 3)
    resumed = two_models(output_dir=str(folder.path))
    assert train(resumed, resume=True) == STEPS - 2 and same_weights(resumed, whole)


def test_a_damaged_checkpoint_is_named_and_the_warm_start_begins_again(build, caplog):
    whole, folder = build(), interrupt(build(), 4)
    train(whole)
    (state,) = folder.path.glob("warm-start-*/state.pt")
    state.write_bytes(state.read_bytes()[:1000])
    resumed = build(output_dir=str(folder.path))
    assert train(resumed, resume=True) == STEPS and same_weights(resumed, whole)
    assert f"{state} is missing or damaged" in caplog.text


def test_the_checkpoint_of_a_model_that_has_since_changed_is_not_used(build, tokenizer, tmp_path, caplog):
    model, place = small_model(tokenizer, "llama"), str(tmp_path / "model")
    model.save_pretrained(place), tokenizer.save_pretrained(place)
    folder = interrupt(build(model=place), 4)
    model.get_input_embeddings().weight.data.mul_(2)
    model.save_pretrained(place)
    whole, resumed = build(model=place), build(model=place, output_dir=str(folder.path))
    assert train(whole) == train(resumed, resume=True) == STEPS and same_weights(resumed, whole)
    assert "the model has changed" in caplog.text


def test_a_new_run_does_not_take_up_another_runs_checkpoint(build, tmp_path):
    (checkpoint,) = interrupt(build(), 4).warm_checkpoints()
    shutil.copytree(checkpoint, tmp_path / "new" / checkpoint.name)
    with pytest.raises(UsageError, match="already holds a run or its files"):
        build(output_dir=str(tmp_path / "new")).train()


def test_nothing_is_saved_if_the_user_wants_no_checkpoints_or_none_is_due(build, monkeypatch):
    assert not interrupt(build(save_strategy="no"), 4).warm_checkpoints()
    monkeypatch.setattr("marl_trainers.run.warm_checkpoint.SAVE_SECONDS", 300)
    assert not interrupt(build(), 4).warm_checkpoints()
