"""Outages, second writers, damage and full disks lose no result, and falsify none."""

import errno
import functools
import itertools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from safetensors import SafetensorError

import marl_envs
from marl_agents import Policy, Reply
from marl_agents.teams import find_team
from marl_envs import DataError, UsageError
from marl_trainers.folder import RunFolder
from marl_trainers.run.warm_start import nano_cache
from support import same_weights, small_model


class Server(Policy):
    """Faults at the calls for which `down(number)` is true."""

    def __init__(self, down=lambda number: False):
        self.down, self.calls = down, 0

    def act(self, requests):
        numbers, self.calls = range(self.calls, self.calls + len(requests)), self.calls + len(requests)
        return [Reply("status 503", "fault") if self.down(number) else Reply("a") for number in numbers]


@pytest.fixture
def build(build):
    """With short moves, since what these tests look at is not the play."""
    return functools.partial(build, max_completion_length=2)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_an_outage_at_any_stage_ends_in_the_undisturbed_result(build):
    def run(server, **settings):
        return build(
            trainer={"policies": {"left": server}}, eval_episodes=12, save_steps=1, score_base=False, **settings
        )

    calm = run(server := Server())
    calm.train()
    # The first validation, a step and the final scores, each with whether the start and the last checkpoint come first.
    for share, reached in {0.05: (False, False), 0.3: (True, False), 0.98: (True, True)}.items():
        broken = run(Server(lambda number, share=share: number > share * server.calls))
        with pytest.raises(UsageError, match=r"status 503.*unfinished"):
            broken.train()
        folder = RunFolder(broken.args.output_dir)
        assert folder.read_result() is None and (folder.start.exists(), folder.checkpoint(2).exists()) == reached
        resumed = run(Server(), output_dir=broken.args.output_dir)
        resumed.train(True)
        assert same_weights(resumed, calm) and resumed.result["final"] == calm.result["final"]
    blips = run(Server(lambda number: number in (server.calls // 4, server.calls)))
    blips.train()
    assert same_weights(blips, calm) and blips.result["final"] == calm.result["final"]


def test_a_second_writer_is_refused_or_waits(build):
    first = build()
    first.train()
    folder, before = RunFolder(first.args.output_dir), files(first.args.output_dir)

    def enter():
        with folder.locked(wait=True):
            return True

    with ThreadPoolExecutor(1) as pool, FileLock(folder.path / ".lock"):
        with pytest.raises(UsageError, match="another process is writing"):
            build(output_dir=str(folder.path), max_steps=3).train(True)
        waiting = pool.submit(enter)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
    assert waiting.result() and files(folder.path) == before


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(build, caplog, tmp_path):
    whole, stopped = build(max_steps=3, memory=True), build(save_steps=1, memory=True)
    whole.train(), stopped.train()
    assert not same_weights(whole, stopped)
    for number, (name, damage) in enumerate(
        [
            ("optimizer.pt", Path.unlink),
            ("memory/left.json", Path.unlink),
            ("model.safetensors", lambda file: os.truncate(file, 4000)),
            ("experience.pt", lambda file: file.write_bytes(bytes(file.stat().st_size))),
        ]
    ):
        copy = shutil.copytree(stopped.args.output_dir, tmp_path / f"copy{number}")
        damage(copy / "checkpoint-2" / name)
        resumed = build(output_dir=str(copy), max_steps=3, memory=True)
        resumed.train(True)
        assert str(copy / "checkpoint-2" / name) in caplog.text and same_weights(resumed, whole)
    (copy / "start" / "model.safetensors").unlink()
    with pytest.raises(UsageError, match=r"model\.safetensors is missing or damaged"):
        build(output_dir=str(copy), max_steps=4, memory=True)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_log_is_read_up_to_the_line_that_is_being_written_but_not_past_damage(tmp_path, ending):
    folder, lines = RunFolder(tmp_path), ['{"format_version": 2, "step": 1}', '{"format_version": 2, "step": 2}']
    for last, steps in {"": [1, 2], lines[0]: [1, 2, 1], lines[0][:-3]: [1, 2]}.items():
        folder.metrics.write_bytes(ending.join([*lines, last]).encode("utf-8-sig"))
        assert [row["step"] for row in folder.read_metrics()] == steps
    folder.metrics.write_bytes(ending.join([lines[0], lines[0][:-3], lines[1]]).encode())
    with pytest.raises(DataError, match="line 2: not valid JSON"):
        folder.read_metrics()


def test_a_damaged_cache_is_made_again(build, caplog):
    first, second = (build(model="nano", warm_start_steps=2, warm_start_batch_size=2, max_steps=0) for _ in range(2))
    first.train()
    os.truncate(nano_cache(first._roster, first.plan.start) / "model.safetensors", 100)
    second.train()
    assert "is damaged" in caplog.text and same_weights(first, second)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        RuntimeError("[enforce fail at inline_container.cc:668] . unexpected pos 448 vs 342"),
        SafetensorError("Error while serializing: I/O error: File too large (os error 27)"),
    ],
    ids=["ours", "torch's", "safetensors'"],
)
def test_a_full_disk_is_one_line_and_leaves_no_half_checkpoint(build, error):
    trainer = build(max_steps=1)
    with mock.patch("torch.save", side_effect=error), pytest.raises(UsageError, match="the disk is full"):
        trainer.train()
    assert not list(Path(trainer.args.output_dir).glob("*checkpoint*"))


def test_a_finished_run_keeps_its_result_until_it_goes_further(build):
    first = build(save_steps=1)
    first.train()
    folder = RunFolder(first.args.output_dir)
    extended = build(output_dir=str(folder.path), max_steps=4, save_steps=1)
    with mock.patch.object(extended._stages, "finish", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        extended.train(True)
    assert folder.read_result() is None and find_team(str(folder.path)).folder == folder.checkpoint(4)
    build(output_dir=str(folder.path), max_steps=4).train(True)
    folder.prune(0)
    before, again = files(folder.path), build(output_dir=str(folder.path), max_steps=4)
    assert again.train(True).global_step == 4 and same_weights(again, extended)
    for steps, message in {3: "already at step 4", 5: "no checkpoint to go on from"}.items():
        with pytest.raises(UsageError, match=message):
            build(output_dir=str(folder.path), max_steps=steps).train(True)
    assert files(folder.path) == before


def test_a_run_is_not_resumed_on_other_data_or_another_base(build, tokenizer, tmp_path):
    def run(rows, seed, **settings):
        small_model(tokenizer, seed=seed).save_pretrained(tmp_path / "model")
        env = marl_envs.make("math_hier-v0", level=0, data=[{"question": f"{n}?", "answer": n} for n in range(rows)])
        return build(env=env, model=str(tmp_path / "model"), weights="lora", output_dir=str(tmp_path / "a"), **settings)

    tokenizer.save_pretrained(tmp_path / "model")
    run(20, 0, max_steps=0).train()
    for changed, message in {(21, 0): "its data has changed", (20, 1): "under its adapters has changed"}.items():
        with pytest.raises(UsageError, match=message):
            run(*changed).train(True)


def test_each_run_has_its_own_run_in_wandb(build, monkeypatch):
    from marl_trainers.step.tracking import open_wandb_run

    wandb = mock.Mock(run=None)
    numbers = itertools.count(1)
    wandb.init.side_effect = lambda **_: setattr(wandb, "run", next(numbers)) or wandb.run
    wandb.finish.side_effect = lambda: setattr(wandb, "run", None)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    for method in ("grpo", "rema"):
        open_wandb_run(build(method, run_name=f"cell/{method}").plan)
        assert wandb.init.call_args.kwargs["name"] == f"cell/{method}"
        assert wandb.init.call_args.kwargs["config"] == {"environment": "Chatter", "method": method}
    wandb.run = "the user's"
    open_wandb_run(build().plan)
    assert (wandb.init.call_count, wandb.finish.call_count) == (2, 1)
