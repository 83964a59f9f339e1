"""Against llama.cpp's real server: MARL_LLAMA_SERVER names the program, and MARL_LLAMA_MODEL a chat model's GGUF."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request

import pytest

from marl_agents import evaluate, load_policies, read_episodes
from marl_envs import UsageError, make

PROGRAM, MODEL = os.environ.get("MARL_LLAMA_SERVER"), os.environ.get("MARL_LLAMA_MODEL")
pytestmark = pytest.mark.skipif(not (PROGRAM and MODEL), reason="set MARL_LLAMA_SERVER and MARL_LLAMA_MODEL")


def get(url):
    with urllib.request.urlopen(url, timeout=60) as response:
        return json.load(response)


@pytest.fixture(scope="module")
def url():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --parallel 1 --threads 1".split()
    # The variable makes /slots show each slot's last prompt.
    with subprocess.Popen(
        [PROGRAM, "-m", MODEL, *options], env=os.environ | {"LLAMA_SERVER_SLOTS_DEBUG": "1"}
    ) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                try:
                    get(f"http://127.0.0.1:{port}/health")
                    break
                except OSError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_marl_eval(url, tmp_path):
    command = "eval math_hier-v0 --level 0 --episodes 2 --env-arg max_turns=2 --set max_completion_length=4 --json"
    options = ["--policy", f"openai:model@{url}", "--out", tmp_path / "episodes.jsonl"]
    summary = json.loads(subprocess.check_output([sys.executable, "-m", "marl_bench", *command.split(), *options]))
    assert (summary["episodes"], summary["faults"], summary["turns"]) == (2, 0, 2)
    assert all(turn.text for episode in read_episodes(tmp_path / "episodes.jsonl") for turn in episode.turns)


def test_the_model_sees_its_tools_and_samples_as_it_is_told(url):
    env = make("deep_research-v0", level=0, max_turns=1)
    policies = load_policies(env, f"openai:model@{url}", sampling={"temperature": 0.5, "max_completion_length": 2})
    assert evaluate(env, policies, 1).summary()["faults"] == 0
    (slot,) = get(f"{url}/slots")
    assert [slot["params"][name] for name in ("temperature", "top_k", "top_p", "min_p")] == [0.5, 0, 1, 0]
    assert "Ask a browser." in slot["prompt"]


def test_a_prompt_over_the_context_is_told_from_a_fault(url):
    env = make("math_hier-v0", data=[{"question": "a b " * 1000, "answer": 1}])
    with pytest.raises(UsageError, match="over the server's context length"):
        evaluate(env, load_policies(env, f"openai:model@{url}"))


def test_it_plays_a_frozen_role_in_training(url, build):
    options = {"policies": {"right": f"openai:model@{url}"}}
    trainer = build(trainer=options, roles={"right": {"max_completion_length": 2}}, per_device_train_batch_size=4)
    trainer.train()
    for entry in trainer.state.log_history[:2]:
        assert entry["faults"] == 0 and entry["right/turns"] >= 1 and "right/grad_norm" not in entry
    assert any(entry["left/grad_norm"] > 0 for entry in trainer.state.log_history[:2])


def test_it_is_refused_as_a_rollout_server(url, build):
    with pytest.raises(UsageError, match="did not load an adapter"):
        build(rollout_server=url, weights="lora", server_kwargs={"concurrency": 1}).train()
