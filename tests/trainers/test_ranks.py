"""Two gloo processes train every case, in one launch of this file. One process then trains on the same episodes."""

import copy
import functools
import gc
import json
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import marl_envs
from marl_agents.teams import Team
from marl_envs import UsageError
from marl_trainers import MultiAgentGRPOConfig, MultiAgentGRPOTrainer, Signal
from marl_trainers.algorithm import BUILT_IN, find_algorithm
from marl_trainers.distributed import ranks
from marl_trainers.step.collect import Experience, Played
from support import ROOT, small_model
from vllm_mocks import SMALL, AdapterServer, WeightServer, installed, serving

pytestmark = pytest.mark.slow


class Uneven(marl_envs.Game):
    """Two roles talk for a varying number of turns. On a task marked `alone`, the first ends it in one move."""

    roles = ("left", "right")

    def generate(self, rng):
        return marl_envs.Task(question=f"{rng.choice(('alone', 'pair'))} of the {rng.randrange(10**6)}", answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, state.task.question, sender="task")

    def apply(self, state, move):
        other = next(agent for agent in self.agents if agent != state.agent)
        paid = sum(map(ord, move.public)) % 17 / 10
        state = state.pay(state.agent, text=paid).tell(other, move.public).pass_to(other)
        over = state.task.question.startswith("alone") or state.turn >= 2 + len(move.public) % 3
        return state.end(True, "done") if over else state

    def script(self, name, state, rng):
        return rng.choice(("Add 3.", "Go on."))


class Critic(Signal):
    """Starts at random, and learns at random too."""

    embeds = False

    def __init__(self):
        self.value = torch.tensor(float(ranks.rank()))

    def measure(self, groups, models):
        return [[self.value.item()] * len(group.turns) for group in groups]

    def learn(self, groups, models):
        self.value = self.value + len(groups) + ranks.rank()

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def own_algorithm():
    """Its selection is over the whole step, and its credit uses a signal that learns."""
    grpo = find_algorithm("grpo")
    return replace(
        grpo,
        credit=lambda group: grpo.credit(group) + group.signals["critic"],
        selection=lambda groups: sorted(groups, key=lambda group: -group.returns("left_0").var())[:1],
        signals={"critic": Critic()},
    )


SYNCHRONOUS = [name for name in BUILT_IN if find_algorithm(name).schedule is None]
COMPARED = {
    **{name: {"algorithm": name} for name in SYNCHRONOUS},
    "joyagents": {"algorithm": "joyagents", "memory": True},
    "own": {"algorithm": own_algorithm},
    "adapters": {"weights": "lora", "beta": 0.1, "warm_start_steps": 1, "warm_start_batch_size": 2, "lora_rank": 2},
    "lopsided": {"weights": "separate", "tasks": ("pair", "alone")},
    "unused": {"weights": "separate", "tasks": ("alone", "alone")},
    "idle process": {"tasks": ("pair", None), "logging_steps": 2},
    "fsdp": {"fsdp": True, "beta": 0.1},
    "fsdp, lopsided": {"fsdp": True, "weights": "separate", "tasks": ("pair", "alone")},
}
RESUMED = {
    "memory": {"algorithm": "joyagents", "memory": True, "eval_episodes": 2, "eval_steps": 2},
    "signal": {"algorithm": own_algorithm, "weights": "lora", "lora_rank": 2},
    "fsdp in bfloat16": {"fsdp": True, "bf16": True},
}


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().flatten().clone()


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, *_, optimizer, **__):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.steps.append([None if parameter.grad is None else whole(parameter.grad) for parameter in parameters])


@functools.cache
def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder / "model"), AutoTokenizer.from_pretrained(folder / "model")


def train(folder, out, *, algorithm="grpo", tasks=None, replay=None, resume=False, **settings):
    """`tasks` is the kind of task that each process gets. `replay` stands in for the rollouts."""
    defaults = {
        "max_steps": 2, "learning_rate": 1e-2, "optim": "sgd", "bf16": False, "use_cpu": True, "num_generations": 3,
        "per_device_train_batch_size": 3, "max_completion_length": 3, "micro_batch_tokens": 64, "warm_start_steps": 0,
        "eval_episodes": 0, "disable_tqdm": True,
    }  # fmt: skip
    args, gradients = MultiAgentGRPOConfig(str(folder / out), **defaults | settings), Gradients()
    played = []

    def play(experience, positions, *arguments, original=Experience._play):
        if replay is not None:
            return Played(*replay.pop(0), [])
        if tasks is not None:
            kind, all_tasks = tasks[ranks.rank()], experience._roster.env.tasks
            positions = [at for at in range(20) if all_tasks[at].question.split()[0] == kind][:1]
        episodes, groups, measurements = original(experience, positions, *arguments)
        light = [replace(group, episodes=tuple(replace(e, forks=()) for e in group.episodes)) for group in groups]
        played.append(([replace(episode, forks=()) for episode in episodes], light))
        return Played(episodes, groups, measurements)

    with (
        mock.patch("marl_trainers.models.teacher.SAMPLE_EPISODES", 1),
        mock.patch("marl_trainers.models.teacher._PLAYED_TOGETHER", 2),
        mock.patch("marl_trainers.run.scoring._GENERATED_OPENINGS", 1),
        mock.patch.object(Experience, "_play", play),
        mock.patch.object(Team, "save", autospec=True, side_effect=Team.save) as saves,
    ):
        model, tokenizer = loaded(folder)
        trainer = MultiAgentGRPOTrainer(
            copy.deepcopy(model), Uneven, algorithm, args, processing_class=tokenizer, callbacks=[gradients]
        )
        trainer.train(resume)
    moments = [state["exp_avg"] for state in trainer.optimizer.state.values() if "exp_avg" in state]
    return {
        "played": played,
        "saves": saves.call_count,
        "gradients": gradients.steps,
        "weights": torch.cat([whole(parameter) for parameter in trainer.model.parameters()]),
        "moments held": sum((m.to_local() if isinstance(m, DTensor) else m).numel() for m in moments),
        "memories": {role: memory.entries for role, memory in trainer._roster.memories.items()},
        "signals": {name: signal.state_dict() for name, signal in trainer._experience.signals.items()},
        "logs": [entry for entry in trainer.state.log_history if "train_runtime" not in entry],
        "result": trainer.result,
    }


def work(folder):
    """What each of the two processes does."""
    gc.freeze()  # scanning the libraries' objects would take longer than the training
    found = {name: train(folder, name, save_strategy="no", **settings) for name, settings in COMPARED.items()}
    for name, settings in RESUMED.items():
        settings = settings | {"optim": "adamw_torch_fused"}
        found[f"{name}, stopped"] = train(folder, f"{name}, resumed", max_steps=1, **settings)
        found[f"{name}, resumed"] = train(folder, f"{name}, resumed", resume=True, **settings)
        found[name] = train(folder, name, **settings)
    _, tokenizer = loaded(folder)
    engine = AdapterServer(tokenizer, num_hidden_layers=1)
    with serving(engine) as url:
        settings = SMALL | {"per_device_train_batch_size": 3, "rollout_server": ranks.gathered(url)[0]}
        found["served"] = train(folder, "served", **settings) | {"loads": len(engine.ever_loaded)}
    with installed() as started:
        found["colocated"] = train(folder, "colocated", use_vllm=True, vllm_enable_sleep_mode=True, fsdp=True)
        found["colocated"]["wakings"] = started[0].wakings
    server = WeightServer(small_model(tokenizer, seed=1, num_hidden_layers=1))
    with serving(server) as url, installed(server):
        settings = {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": ranks.gathered(url)[0]}
        settings["server_kwargs"] = SMALL["server_kwargs"]
        found["synced"] = train(folder, "synced", **settings) | {"loads": server.syncs}
    mistakes = {
        "long prompt": {"context_length": 4},
        "no use": {"fsdp": True, "weights": "lora"},
        "one server": settings | {"weights": "separate"},
    }
    for name, settings in mistakes.items():
        with pytest.raises(UsageError) as caught:
            train(folder, name, **settings)
        found[name] = str(caught.value)
    (folder / f"{ranks.rank()}.pickle").write_bytes(pickle.dumps(found))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("ranks")
    tokenizer.save_pretrained(folder / "model")
    small_model(tokenizer, num_hidden_layers=1).save_pretrained(folder / "model")
    return folder


@pytest.fixture(scope="module")
def processes(folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    variables = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT / "tests")}
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    with subprocess.Popen([sys.executable, *launch, __file__, folder], env=os.environ | variables) as launcher:
        try:
            assert launcher.wait(600) == 0
        finally:
            launcher.terminate()  # unlike a kill, this lets it stop its processes
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


def turns(run, step, role=None):
    return [turn for episode in run["played"][step][0] for turn in episode.turns if role in (None, turn.role)]


def statistics(entry):
    """Without the times, and the means over passes, which depend on how the turns are packed."""
    by_pass = ("time/", "entropy", "kl", "log_ratio", "clip_ratio")
    return {name: value for name, value in entry.items() if not name.startswith(by_pass)}


@pytest.mark.parametrize("name", COMPARED)
def test_two_processes_give_the_gradient_and_the_statistics_of_one(processes, folder, name):
    first, second = (found[name] for found in processes)
    replay = [(a[0] + b[0], a[1] + b[1]) for a, b in zip(first["played"], second["played"], strict=True)]
    alone = train(folder, f"{name}, alone", replay=replay, save_strategy="no", **COMPARED[name] | {"fsdp": None})
    assert len(first["gradients"]) == 2
    for ours, expected in zip(first["gradients"], alone["gradients"], strict=True):
        assert [grad is None for grad in ours] == [grad is None for grad in expected]
        ours, expected = (torch.cat([grad for grad in grads if grad is not None]) for grads in (ours, expected))
        assert (ours - expected).norm() < 1e-5 * expected.norm()
    assert torch.equal(first["weights"], second["weights"])
    assert torch.allclose(first["weights"], alone["weights"], atol=1e-6)
    for part in ("memories", "signals"):
        assert first[part] == second[part] == alone[part]
    assert first["logs"] == second["logs"]
    for ours, expected in zip(first["logs"], alone["logs"], strict=True):
        assert statistics(ours) == pytest.approx(statistics(expected), rel=1e-4, abs=1e-5)


def test_the_cases_are_as_uneven_as_they_claim(processes):
    first, second = processes
    for name in SYNCHRONOUS:
        assert any(len(turns(first[name], step)) != len(turns(second[name], step)) for step in range(2))
        assert {e.task_id for e in first[name]["played"][0][0]}.isdisjoint(
            e.task_id for e in second[name]["played"][0][0]
        )
    for name in ("lopsided", "fsdp, lopsided"):
        assert turns(first[name], 0, "right") and not turns(second[name], 0, "right")
        assert all(grad is not None for grad in second[name]["gradients"][0])
    assert any(grad is None for grad in first["unused"]["gradients"][0])
    assert not turns(second["idle process"], 0)
    assert all(first["joyagents"]["memories"].values())


@pytest.mark.parametrize("name", RESUMED)
def test_a_step_and_a_resume_equal_two(processes, folder, name):
    for found in processes:
        unbroken, resumed = processes[0][name], found[f"{name}, resumed"]
        assert len(resumed["gradients"]) == 1
        assert torch.equal(resumed["weights"], unbroken["weights"])
        assert not torch.equal(resumed["weights"], found[f"{name}, stopped"]["weights"])
        assert all(resumed[part] == unbroken[part] for part in ("memories", "signals"))
        assert resumed["result"]["final"] == unbroken["result"]["final"]
        assert statistics(resumed["logs"][-1]) == statistics(unbroken["logs"][-1])
    lines = (folder / f"{name}, resumed" / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    assert [entry["step"] for entry in map(json.loads, lines) if "loss" in entry] == [1, 2]


def test_fsdp_shares_out_the_optimisers_state_and_saves_a_plain_model(processes, folder):
    runs = [found["fsdp in bfloat16"] for found in processes]
    weights, held = runs[0]["weights"], [run["moments held"] for run in runs]
    assert weights.dtype == torch.bfloat16 and sum(held) == len(weights) and max(held) < 0.51 * len(weights)
    saved = AutoModelForCausalLM.from_pretrained(folder / "fsdp in bfloat16" / "final")
    assert torch.equal(torch.cat([whole(parameter) for parameter in saved.parameters()]), weights)


def test_only_the_first_process_writes_the_weights(processes):
    assert [found["memory"]["saves"] for found in processes] == [3, 0]  # the start, a checkpoint and the end


@pytest.mark.parametrize(
    ("name", "counted", "counts"),
    [("served", "loads", (2 * 3, 0)), ("synced", "loads", (3, 0)), ("colocated", "wakings", (3, 3))],
)
def test_processes_share_one_server_or_have_a_vllm_each(processes, name, counted, counts):
    first, second = (found[name] for found in processes)
    assert (first[counted], second[counted]) == counts and turns(first, 1) and turns(second, 1)
    assert all(entry["faults"] == 0 and entry["log_ratio"] < 1e-5 < entry["grad_norm"] for entry in first["logs"])


def test_a_mistake_is_the_same_line_in_every_process(processes):
    for found in processes:
        assert "over the context length of 4" in found["long prompt"] and "with adapters" in found["no use"]
        assert "cannot each send it another role's weights" in found["one server"]


def test_a_run_is_not_resumed_with_another_number_of_processes(processes, folder):
    with pytest.raises(UsageError, match="processes=1: it ran with 2"):
        train(folder, "grpo", resume=True)


def test_what_a_launcher_asks_for_is_honoured_or_refused(build, monkeypatch):
    with pytest.raises(UsageError, match="fsdp needs several processes"):
        build(fsdp=True)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    args = MultiAgentGRPOConfig(use_cpu=True)
    assert args.fsdp and args.bf16
    with pytest.raises(UsageError, match="bf16=False contradicts"):
        MultiAgentGRPOConfig(bf16=False)
    monkeypatch.setenv("FSDP_OFFLOAD_PARAMS", "true")
    with pytest.raises(UsageError, match="FSDP_OFFLOAD_PARAMS"):
        MultiAgentGRPOConfig()


if __name__ == "__main__":
    work(Path(sys.argv[1]))
