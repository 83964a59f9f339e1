"""Rollouts from a mock of vLLM's server, which runs a real model and really loads the adapters."""

import contextlib
import socket
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel

from marl_envs import UsageError
from marl_trainers import MultiAgentGRPOConfig
from support import plain_logprobs, small_model
from vllm_mocks import SMALL, AdapterServer, serving


@pytest.fixture
def served(build, tokenizer, monkeypatch):
    """Makes an engine, and a trainer whose rollouts it draws."""
    monkeypatch.setattr("marl_trainers.models.teacher.SAMPLE_EPISODES", 2)
    monkeypatch.setattr("marl_trainers.models.teacher._PLAYED_TOGETHER", 2)
    with contextlib.ExitStack() as stack:

        def served(engine=None, algorithm="grpo", **settings):
            engine = AdapterServer(tokenizer, **engine or {})
            return engine, build(algorithm, rollout_server=stack.enter_context(serving(engine)), **SMALL | settings)

        yield served


def steps(trainer):
    return [entry for entry in trainer.state.log_history if "loss" in entry]


def test_each_role_plays_on_its_latest_adapter_and_the_server_is_left_clean(served, monkeypatch):
    engine, trainer = served(
        roles={"left": {"temperature": 0.6}}, memory=True, memory_kwargs={"min_similarity": 0, "floor": 0}
    )
    monkeypatch.setattr("marl_agents.local.policy.LocalPolicy.act", None)
    trainer.train()
    assert trainer.args.importance_cap == 2
    for entry in steps(trainer):
        assert entry["log_ratio"] < 1e-5 and entry["importance/mean"] == pytest.approx(1, abs=1e-5)
        assert entry["left/grad_norm"] > 0 < entry["right/grad_norm"] and entry["faults"] == 0
    turns = [example.turn for example in trainer._collect(2)]
    assert {turn.policy_version for turn in turns} == {2} and any(turn.memory for turn in turns)
    for turn in turns:
        for role in ("left", "right"):
            trainer.model.set_adapter(role)
            theirs = plain_logprobs(trainer.model, turn, 0.6 if turn.role == "left" else 1).tolist()
            assert (turn.logprobs == pytest.approx(theirs, abs=1e-4)) == (role == turn.role)
    names, paths = map(set, zip(*engine.ever_loaded, strict=True))
    assert len(names) == len(paths) == len(engine.ever_loaded) == 2 * 4
    assert not engine.loaded and not any(Path(path).exists() for path in paths)


def test_a_frozen_role_on_a_shared_adapter_is_served_as_it_began(served):
    options = {"peft_config": LoraConfig(r=2, target_modules=["v_proj"]), "policies": {"right": "frozen"}}
    _, trainer = served(weights="shared", trainer=options, max_steps=1, warm_start_steps=2, warm_start_batch_size=2,
                        warm_start_learning_rate=0.05)  # fmt: skip
    trainer.train()
    folder = Path(trainer.args.output_dir)
    start = PeftModel.from_pretrained(small_model(trainer.processing_class), folder / "start" / "shared")
    (group,) = trainer._experience.collect(1).groups
    for turn in group.turns:
        assert (turn.logprobs == pytest.approx(plain_logprobs(start, turn).tolist(), abs=1e-4)) == (
            turn.role == "right"
        )


def test_the_gradient_is_corrected_for_the_samplers_mismatch(served):
    _, trainer = served({"noise": 0.2}, importance_cap=1.1, max_steps=0)
    examples = trainer._collect(0)
    trainer._backward(examples)
    parameters, loss, ratios = trainer._roster.weights.trained, 0, []
    for example in examples:
        with trainer._roster.weights.use(example.turn.role):
            logprobs = plain_logprobs(trainer.model, example.turn)
        ratio = (logprobs.detach() - torch.tensor(example.turn.logprobs)).exp()
        loss -= example.weight * example.advantage * (ratio.clamp(max=1.1) * logprobs).mean()
        ratios += ratio.tolist()
    expected = torch.cat([grad.flatten() for grad in torch.autograd.grad(loss, parameters)])
    ours = torch.cat([parameter.grad.flatten() for parameter in parameters])
    assert min(ratios) < 0.9 and max(ratios) > 1.1 and (ours - expected).norm() < 1e-5 * expected.norm()


def test_a_fault_is_counted_apart_and_never_trained(served):
    def changed(**fields):
        return lambda response: (200, {"choices": [response["choices"][0] | fields]})

    engine, trainer = served()
    trainer._experience._attempts = 1  # as when faults have come to stay
    for fault in [
        lambda _: (500, {}),
        changed(finish_reason="abort"),
        changed(token_ids=None),
        changed(token_ids=[5], logprobs={"token_logprobs": [-1.0]}),
        changed(logprobs={"token_logprobs": [None, None]}),
        changed(logprobs={"token_logprobs": []}),
        changed(prompt_token_ids=[1]),
    ]:
        faults = [fault]
        engine.tamper = lambda response, faults=faults: faults.pop()(response) if faults else (200, response)
        rollout = trainer._experience.collect(0)
        assert (rollout.metrics["faults"], rollout.metrics["success"], len(rollout.groups[0].episodes)) == (1, 1, 3)
        assert {example.turn.id for example in rollout.examples} == {turn.id for turn in rollout.groups[0].turns}
    engine.tamper = lambda _: (500, {})
    with pytest.raises(UsageError, match="4 of 4 episodes met a server's fault"):
        trainer._collect(0)


@pytest.mark.parametrize(
    ("engine", "settings", "message"),
    [
        ({"raw": True}, {"temperature": 0.95}, "leave out the temperature"),
        ({"seed": 1}, {}, "serve the model that is trained"),
        ({"max_model_len": 256}, {}, "set context_length=256"),
        ({"reloads": False}, {}, "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
    ],
    ids=["raw log-probabilities", "another model", "short context", "no reloading"],
)
def test_an_unfit_server_is_refused_before_anything_is_written(served, engine, settings, message):
    engine, trainer = served(engine, **settings)
    with pytest.raises(UsageError, match=message):
        trainer.train()
    assert not engine.loaded and not list(Path(trainer.args.output_dir).glob("*"))


def test_a_lost_server_stops_the_run_and_another_resumes_it(served):
    engine, trainer = served({"raw": True}, save_steps=1)  # which is what was sampled from, at temperature 1

    def failing(response):
        engine.reloads = len(engine.ever_loaded) < 4
        return 200, response

    engine.tamper = failing
    with pytest.raises(UsageError, match="did not load an adapter"):
        trainer.train()
    _, resumed = served(output_dir=trainer.args.output_dir)
    resumed.train(True)
    assert [entry["step"] for entry in steps(resumed)] == [1, 2] and steps(resumed)[1]["log_ratio"] < 1e-5


def test_what_a_server_cannot_do_is_refused(build):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound but not listening
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(UsageError, match="Connection error"):
            build(rollout_server=url, **SMALL).train()
        with pytest.raises(UsageError, match="cannot take full weights; set weights=lora"):
            build(rollout_server=url)
        with pytest.raises(UsageError, match="of the form http"):
            build(rollout_server=url.removeprefix("http://"), **SMALL)
        with pytest.raises(UsageError, match="rollout_server needs num_iterations=1"):
            MultiAgentGRPOConfig(rollout_server=url, num_iterations=2)
    with pytest.raises(UsageError, match="server setting 'top_p'"):
        MultiAgentGRPOConfig(server_kwargs={"top_p": 0.5})
