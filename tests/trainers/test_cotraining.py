"""Co-training on real Ray actors, all on loopback."""

import asyncio
import contextlib
import ipaddress
import json
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch
from safetensors.torch import load_file

from marl_agents import Group
from marl_bench.cli import main
from marl_envs import UsageError
from marl_trainers.algorithm import find_algorithm
from marl_trainers.cotraining.mailbox import Batch, Mailbox
from marl_trainers.samplers import node_wise
from marl_trainers.step.examples import assign_credit
from support import OWN_GAME, made_up, plain_logprobs

TWO_NODES = """
import os, sys
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
from ray.cluster_utils import Cluster
from marl_trainers.distributed.cluster import no_api_server
with no_api_server():
    cluster = Cluster()
    for name in ("first", "second"):
        cluster.add_node(num_cpus=2, resources={name: 1}, node_ip_address="127.0.0.1", include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_slow_adapter_loses_the_oldest_batches_and_the_queue_stays_bounded():
    async def scene():
        mailbox = Mailbox(["slow", "other"], size=3, max_lag=2)
        for number in range(1000):
            await mailbox.put("slow", Batch(number, number - 990, b""))
        await mailbox.close()
        return [await mailbox.take(role, 11, 997) for role in ("slow", "slow", "other")]

    first, second, other = asyncio.run(scene())
    assert first == (Batch(999, 9, b""), 0, {"full": 997, "stale": 1, "repeated": 1})
    assert second == other == (None, 0, {"full": 0, "stale": 0, "repeated": 0})


def test_a_stale_token_is_weighted_by_its_truncated_importance_ratio(build):
    trainer, ratios = build(importance_cap=2.0), torch.tensor([0.5, 1.5, 8.0])
    win, loss = (made_up(("left_0", 3), name=str(value), left_0=value) for value in (1.0, 0.0))
    turn = replace(win.turns[0], prompt_ids=(10, 11), token_ids=(12, 13, 14))
    logprobs = plain_logprobs(trainer.model, turn)
    win = replace(win, turns=(replace(turn, logprobs=tuple((logprobs - ratios.log()).tolist())),))
    trainer._backward(assign_credit([Group((win, loss))], trainer.algorithm)[:1])
    parameters = list(trainer.model.parameters())
    expected = torch.autograd.grad(-(torch.tensor([0.5, 1.5, 2.0]) * logprobs).sum() / 6, parameters)
    ours, theirs = (torch.cat([g.flatten() for g in grads]) for grads in ([p.grad for p in parameters], expected))
    assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": "shared"}, "weights=separate"),
        ({"memory": True}, "memory"),
        ({"trainer": {"policies": {"right": "frozen"}}}, "two or more trained roles"),
        ({"algorithm_kwargs": {"explorer": "lft"}}, "lft"),
        ({"ray_resources": {"middle": {"num_gpus": 1}}}, "middle"),
        ({"ray_address": "nowhere"}, "HOST:PORT"),
    ],
)
def test_what_co_training_cannot_do_is_refused_before_it_starts(build, settings, message):
    with pytest.raises(UsageError, match=message):
        build("mrlx", **settings)


def test_ray_settings_and_branching_do_not_go_with_the_wrong_schedule(build):
    with pytest.raises(UsageError, match="for co-training"):
        build("grpo", ray_address="auto")
    with pytest.raises(UsageError, match="independent episodes"):
        replace(find_algorithm("mrlx"), sampler=node_wise)


def arguments(folder, *flags):
    settings = "warm_start_steps=25 warm_start_batch_size=8 per_device_train_batch_size=32 eval_episodes=0 save_steps=2"
    command = ["train", OWN_GAME, "--algo", "mrlx", "--out", str(folder)]
    return [*command, *(f"--set={each}" for each in settings.split()), *flags]


class Run:
    """`marl train --algo mrlx` in a process of its own."""

    def __init__(self, folder, *flags):
        self.folder, self.seen = folder, set()
        command = [sys.executable, "-m", "marl_bench", *arguments(folder, *flags)]
        self._errors = (folder.parent / "errors").open("w+", encoding="utf-8")
        self.process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=self._errors)

    def until(self, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None, self.ending()
            time.sleep(0.25)
            self.seen |= set(self.process.children(recursive=True))

    def ending(self, patience=0):
        if psutil.wait_procs([self.process], patience)[1]:
            self.process.kill()
        self._errors.seek(0)
        return self.process.wait(), self._errors.read()

    def rows(self, role):
        log = self.folder / "roles" / role / "metrics.jsonl"
        return [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]] if log.exists() else []

    def actor(self, role):
        return psutil.Process(json.loads((self.folder / "roles" / role / "actor.json").read_bytes())["pid"])


@pytest.fixture
def nothing_left_behind():
    """Even when the test fails."""
    earlier = set(psutil.Process().children(recursive=True))
    yield
    for process in set(psutil.Process().children(recursive=True)) - earlier:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def survivors(processes):
    return [each for each in psutil.wait_procs(list(processes), 20)[1] if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.usefixtures("nothing_left_behind")
@pytest.mark.slow
def test_a_run_outlives_the_death_of_either_actor_on_its_own_ray_and_on_two_nodes(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")  # the product itself must keep to loopback
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests would starve the actors
    folder = tmp_path / "run"

    def kill(run, role, after):
        run.until(lambda: len(run.rows("scout")) > after)
        actors = [run.actor(each) for each in ("guesser", "scout")]
        addresses = []
        for process in (run.process, *actors, *run.seen):
            with contextlib.suppress(psutil.NoSuchProcess):
                addresses += [socket.laddr.ip.removeprefix("::ffff:") for socket in process.net_connections()]
                assert "dashboard.py" not in " ".join(process.cmdline())
        assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
        run.actor(role).kill()
        status, errors = run.ending(60)
        (line,) = [line for line in errors.splitlines() if line.startswith("error:")]
        assert status == 2 and "died" in line and "--resume" in line and "Traceback" not in errors
        assert not survivors({*actors, *run.seen})

    kill(Run(folder, "--steps", "10000"), "scout", 3)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], **pipes) as cluster:
        placed = ["--set", "ray_resources.guesser.first=1", "--set", "ray_resources.scout.second=1"]
        joined = ["--resume", "--ray-address", cluster.stdout.readline().strip(), *placed]
        run = Run(folder, *joined)
        kill(run, "guesser", len(run.rows("scout")) + 3)
        steps = max(len(run.rows("guesser")), int(run.rows("scout")[-1]["queue/rollout"])) + 8
        monkeypatch.setattr(sys, "argv", ["marl", *arguments(folder, *joined, "--steps", str(steps))])
        with pytest.raises(SystemExit) as ending:
            main()  # in this process, which has imported torch already
    assert not ending.value.code
    nodes = {json.loads(path.read_bytes())["node"] for path in folder.glob("roles/*/actor.json")}
    assert len(nodes) == 2 and json.loads((folder / "result.json").read_bytes())["steps"] == steps

    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]
    explorer, adapter = ([row for row in rows if row["phase"] == phase] for phase in ("rl", "adapter"))
    assert [row["step"] for row in explorer] == list(range(1, steps + 1))
    assert [row["step"] for row in adapter] == list(range(1, len(adapter) + 1))
    trained = [row["queue/rollout"] for row in adapter]
    assert trained == sorted(set(trained)) and trained[-1] == steps - 1
    assert all(0 <= row["queue/lag"] <= 4 and row["queue/depth"] < 4 and row["time/idle"] >= 0 for row in adapter)
    assert explorer[-1]["scout/version"] > explorer[0]["scout/version"] == 0
    updates = [
        [(row["time/clock"] - row["time/update"], row["time/clock"]) for row in own] for own in (explorer, adapter)
    ]
    assert any(max(a[0], b[0]) < min(a[1], b[1]) for a in updates[0] for b in updates[1])
    for role, last in (("guesser", steps), ("scout", len(adapter))):
        places = ("start", "final", f"roles/{role}/checkpoint-{last}")
        start, final, own = (load_file(folder / place / role / "model.safetensors") for place in places)
        assert all(torch.equal(final[name], own[name]) for name in final)
        assert not all(torch.equal(final[name], start[name]) for name in final)
