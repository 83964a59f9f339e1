"""The trainer's side of an algorithm's optional parts: losses, value heads, samplers' play and rates by role."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from marl_envs import UsageError
from marl_trainers import Algorithm
from marl_trainers.algorithm import find_algorithm
from marl_trainers.samplers import independent
from support import ROOT, same_weights

GRPO = find_algorithm("grpo")


def written_out(loss_type, logprobs, old, advantage, turns, tokens):
    """One turn's part of each of TRL's losses, at its default settings and 5 tokens per move."""
    ratio = (logprobs - old).exp()
    clipped = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    if loss_type == "sapo":
        heat = 1.0 if advantage > 0 else 1.05
        return (-torch.sigmoid(heat * (ratio - 1)) * 4 / heat * advantage).mean() / turns
    if loss_type == "cispo":
        return (-ratio.clamp(max=5.0).detach() * advantage * logprobs).sum() / tokens
    if loss_type == "vespo":
        whole, (power, decay) = ratio.prod().detach(), (2, 3) if advantage >= 0 else (3, 2)
        return (-(whole**power) * (decay * (1 - whole)).exp() * advantage * logprobs).sum() / tokens
    divisors = {"dapo": tokens, "bnpo": tokens, "grpo": turns * len(old), "dr_grpo": turns * 5, "luspo": turns}
    return clipped.sum() / divisors[loss_type]


def own_loss(tokens):
    assert [len(turn.token_ids) for turn in tokens.turns] == tokens.turn_index.bincount().tolist()
    ratio = (tokens.logprobs - tokens.old_logprobs).exp()
    objective = (ratio * tokens.advantages).minimum(ratio.clamp(0.8, 1.2) * tokens.advantages)
    return -(tokens.weights * (objective + 0.5 * tokens.entropies)).sum()


@pytest.mark.parametrize("case", ["bnpo", "cispo", "grpo", "dr_grpo", "sapo", "luspo", "vespo", "entropy", "own"])
def test_each_loss_has_the_gradient_of_its_formula_however_the_turns_are_packed(build, case):
    settings = {"entropy": {"entropy_coef": 0.5}, "own": {}}.get(case, {"loss_type": case})
    algorithm = replace(GRPO, loss=own_loss) if case == "own" else GRPO
    trainer = build(algorithm, micro_batch_tokens=60, per_device_train_batch_size=4, **settings)
    examples = trainer._collect(0)
    for index, (turn, advantage, _) in enumerate(examples):  # turns of unequal length, some with no advantage
        turn = replace(turn, token_ids=turn.token_ids[: 1 + index % 5], logprobs=turn.logprobs[: 1 + index % 5])
        examples[index] = examples[index]._replace(turn=turn, advantage=advantage * (index % 3 > 0))
    tokens = sum(len(example.turn.token_ids) for example in examples)
    examples = [example._replace(weight=len(example.turn.token_ids) / tokens) for example in examples]
    parameters = list(trainer.model.parameters())
    for parameter in parameters:
        parameter.data += 0.004 * torch.randn_like(parameter)
    trainer._backward(examples)

    expected = 0
    for turn, advantage, _ in examples:
        logits = trainer.model(torch.tensor([turn.prompt_ids + turn.token_ids])).logits[
            0, len(turn.prompt_ids) - 1 : -1
        ]
        chances = torch.distributions.Categorical(logits=logits)
        logprobs, old = chances.log_prob(torch.tensor(turn.token_ids)), torch.tensor(turn.logprobs)
        expected += written_out(settings.get("loss_type", "dapo"), logprobs, old, advantage, len(examples), tokens)
        expected -= 0.5 * chances.entropy().sum() / tokens * (case in ("entropy", "own"))
    theirs = torch.cat([grad.flatten() for grad in torch.autograd.grad(expected, parameters)])
    ours = torch.cat([parameter.grad.flatten() for parameter in parameters])
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (replace(GRPO, loss=own_loss), {"epsilon": 0.1}, "epsilon is a setting of TRL's loss"),
        ("rema", {"loss_type": "dr_grpo"}, "no other weighting"),
        (replace(GRPO, loss=lambda tokens: tokens.logprobs), {}, "must return a scalar"),
        (replace(GRPO, loss=lambda tokens: tokens.logprobs.log().sum()), {}, "loss is nan"),
        ("grpo", {"roles": {"left": {"learning_rate": 0.1}}}, "needs weights=lora or separate"),
    ],
)
def test_what_would_have_no_effect_or_a_wrong_one_is_refused(build, algorithm, settings, message):
    with pytest.raises(UsageError, match=message):
        build(algorithm, **settings).train()


@pytest.mark.parametrize("kind", ["lora", "separate"])
def test_each_role_learns_at_its_own_rate(build, kind):
    """Adam's first step moves a parameter by the learning rate, whatever its gradient."""
    trainer = build(weights=kind, max_steps=1, roles={"right": {"learning_rate": 1e-4}})
    parameters = {role: trainer._roster.weights.of(role).parameters_of(role) for role in ("left", "right")}
    before = {role: torch.nn.utils.parameters_to_vector(parameters[role]) for role in parameters}
    trainer.train()
    moved = {
        role: (torch.nn.utils.parameters_to_vector(parameters[role]) - before[role]).abs().max() for role in before
    }
    assert [moved["left"].item(), moved["right"].item()] == pytest.approx([1e-2, 1e-4], rel=0.01)


@pytest.mark.parametrize(
    ("trunk", "settings"), [("copy", {}), ("copy", {"weights": "lora"}), ("policy", {}), ("copy", {"kind": "gpt2"})]
)
def test_a_value_head_learns_and_leaves_the_policy_alone(build, trunk, settings):
    trainer = build(learning_rate=1e-3, **settings)
    before = [parameter.clone() for parameter in trainer.model.parameters()]
    head = trainer._roster.models.value_head("test", role="right", trunk=trunk)
    views = [({"role": "user", "content": f"Add {number % 4}"},) for number in range(16)]
    targets = [float(number % 2) for number in range(16)]
    assert not head.predict([], views).any() and head.fit([], views, targets) == 0.5
    errors = [head.fit([], views, targets) for _ in range(40)]
    assert errors[-1] < 0.2 and np.corrcoef(head.predict([], views), targets)[0, 1] > 0.8
    assert all(map(torch.equal, before, trainer.model.parameters()))
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


def test_the_manuals_ppo_resumes_with_its_value_head(build, tmp_path):
    def run(steps, folder, resume=False):
        ppo = f"{ROOT}/docs/examples/ppo.py:ppo"
        trainer = build(ppo, num_generations=None, max_steps=steps, output_dir=f"{tmp_path}/{folder}")
        trainer.train(resume)
        return trainer, trainer._roster.value_heads_state()["value"]["state"]["parameters"]

    (whole, ours), (_, before), (resumed, after) = run(4, "whole"), run(2, "parts"), run(4, "parts", resume=True)
    assert whole.args.num_generations == 1 and whole.state.log_history[0]["value/error"] > 0
    assert all(map(torch.equal, ours, after)) and not any(map(torch.equal, ours[:2], before[:2]))
    assert same_weights(whole, resumed)


def test_fresh_tasks_are_new_and_measurements_cost_tokens_but_stay_out_of_the_metrics(build):
    def sampler(tasks, play, size):
        fresh = play.fresh(2)
        seen.update(tasks={task.game_state.task.id for task in (*tasks, *fresh)})
        seen["measured"] = play(tasks, stand_ins={"left": "expert"}, measure=True)
        return independent(fresh, play, size)

    seen = {}
    rollout = build(Algorithm(credit=GRPO.credit, sampler=sampler))._experience.collect(0)
    episodes = [episode for group in rollout.groups for episode in group.episodes]
    assert len(seen["tasks"]) == 4 and not any(e.turns[0].token_ids for e in seen["measured"])
    assert rollout.metrics["left/return"] == pytest.approx(np.mean([episode.total("left_0") for episode in episodes]))
    tokens = sum(len(turn.token_ids) for episode in episodes + seen["measured"] for turn in episode.turns)
    assert rollout.metrics["generated_tokens"] == tokens
