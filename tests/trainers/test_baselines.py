"""The baselines and the manual's examples in the real trainer. Their advantages are in test_algorithms.py."""

import pytest
import torch

from support import ROOT

EXAMPLES = [f"{ROOT}/docs/examples/{name}.py:{name}" for name in ("dapo", "gspo", "shapley")]


@pytest.mark.parametrize("algorithm", ["c3", "mappo", *EXAMPLES], ids=lambda spec: spec.rpartition(":")[2])
def test_it_moves_the_policy(build, algorithm):
    trainer = build(algorithm, num_generations=1 if algorithm == "mappo" else 4, per_device_train_batch_size=4)
    before = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    trainer.train()
    after = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
    assert after.isfinite().all() and not torch.equal(before, after)
    logged = trainer.state.log_history[0]
    assert {"mappo": "advantage/value_error", EXAMPLES[2]: "left/shapley"}.get(algorithm, "success") in logged


def test_rafts_gradient_is_that_of_the_best_episodes_likelihood(build):
    trainer = build("raft", per_device_train_batch_size=4)
    examples = trainer._collect(0)
    trainer._backward(examples)
    likelihood = 0
    for turn, _, weight in examples:
        logits = trainer.model(torch.tensor([turn.prompt_ids + turn.token_ids])).logits[
            0, len(turn.prompt_ids) - 1 : -1
        ]
        likelihood -= weight * torch.nn.functional.cross_entropy(logits, torch.tensor(turn.token_ids))
    parameters = list(trainer.model.parameters())
    supervised = torch.cat([grad.flatten() for grad in torch.autograd.grad(-likelihood, parameters)])
    ours = torch.cat([parameter.grad.flatten() for parameter in parameters])
    assert examples and (ours - supervised).norm() < 1e-4 * supervised.norm()
