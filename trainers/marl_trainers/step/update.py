"""From examples to a gradient. In a tensor's name, E is the axis of examples and T that of their tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from marl_agents.local.scoring import Pass, Scorer
from marl_envs import UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.distributed import ranks
from marl_trainers.distributed.sharding import Shards
from marl_trainers.losses import Loss, Tokens
from marl_trainers.models.roster import Roster
from marl_trainers.settings.plan import Plan
from marl_trainers.step.examples import Example


@dataclass(frozen=True, kw_only=True)
class Update:
    """Computes the gradient of the algorithm's own loss, or else of `trl_loss`, one role at a time."""

    roster: Roster
    plan: Plan
    algorithm: Algorithm
    trl_loss: Loss
    accelerator: Any
    shards: Shards | None
    record: Callable[[Mapping[str, float]], None]

    def backward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Leave the gradient of `examples` on the parameters, and return their loss.

        A role with nothing to learn leaves no gradient, not zeros, so that the optimiser's momentum does not move it.
        """
        parameters = self.shards.masters if self.shards else self.roster.weights.trained
        # Only in the plain loss does a turn with no advantage add nothing.
        all_count = self.plan.update.beta or self.plan.update.entropy_coef or self.algorithm.loss
        useful = [example for example in examples if example.advantage or all_count]
        loss = torch.zeros((), device=self.accelerator.device)
        for role in self.roster.trained:
            # Set aside what earlier roles left on shared weights, to measure this role's gradient alone.
            earlier = [parameter.grad for parameter in parameters]
            for parameter in parameters:
                parameter.grad = None
            loss += self._role_backward(role, [example for example in useful if example.turn.role == role])
            if self.shards:
                self.shards.sum_gradients()
            else:
                ranks.sum_gradients(parameters)
            norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
            scale = self.accelerator.scaler.get_scale() if self.accelerator.scaler else 1.0
            self.record({f"{role}/grad_norm": norm.item() / scale})
            for parameter, grad in zip(parameters, earlier, strict=True):
                if grad is not None:
                    parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        return loss

    def _role_backward(self, role: str, examples: Sequence[Example]) -> torch.Tensor:
        weights, temperature = self.roster.weights.of(role), self.roster.local[role].sampling.temperature
        scorer = Scorer(weights.model, temperature, self.plan.place.micro_batch_tokens, weights.autocast)
        turns = [example.turn for example in examples]
        with weights.use(role, at_start=True):
            references = scorer.logprobs(turns) if self.plan.update.beta else []
        total = torch.zeros((), device=self.accelerator.device)
        with weights.use(role):
            for scored in scorer.passes(turns):
                reference_T = torch.cat([references[index] for index in scored.indices]) if references else None
                loss = self._loss(self._tokens([examples[index] for index in scored.indices], scored, reference_T))
                self.accelerator.backward(loss)
                total += loss.detach()
        return total

    def _loss(self, tokens: Tokens) -> torch.Tensor:
        if self.algorithm.loss is None:
            return self.trl_loss(tokens)
        loss = self.algorithm.loss(tokens)
        if not isinstance(loss, torch.Tensor) or loss.ndim or not loss.requires_grad:
            raise UsageError("the algorithm's loss must return a scalar tensor that depends on the tokens' logprobs")
        if not loss.isfinite():
            raise UsageError(f"the algorithm's loss is {loss.item()}")
        return loss

    def _tokens(self, examples: Sequence[Example], scored: Pass, reference_T: torch.Tensor | None) -> Tokens:
        device = scored.logprobs.device
        lengths_E = torch.tensor([len(example.turn.token_ids) for example in examples], device=device)
        weights_E = torch.tensor([example.weight for example in examples], device=device)
        advantages_E = torch.tensor([example.advantage for example in examples], device=device)
        example_T = torch.repeat_interleave(lengths_E)
        tokens = Tokens(
            logprobs=scored.logprobs,
            old_logprobs=torch.tensor([value for each in examples for value in each.turn.logprobs], device=device),
            reference_logprobs=reference_T,
            entropies=scored.entropies,
            advantages=advantages_E[example_T],
            weights=(weights_E / lengths_E)[example_T],
            turn_index=example_T,
            turns=[example.turn for example in examples],
        )
        present_T = scored.logprobs.detach()
        log_ratio_T = present_T - tokens.old_logprobs
        self.record({"log_ratio": log_ratio_T.abs().mean().item()})
        cap = self.plan.update.importance_cap
        if cap is not None:
            # The gap to the sampler becomes a fixed weight, and the clipped ratio starts from the present weights.
            ratio_T = log_ratio_T.exp()
            capped = (ratio_T > cap).float().mean().item()
            self.record({"importance/mean": ratio_T.mean().item(), "importance/capped": capped})
            return replace(tokens, old_logprobs=present_T, weights=tokens.weights * ratio_T.clamp(min=1e-12, max=cap))
        if self.algorithm.ratio == "turn":
            # Every token gets its turn's mean log-ratio. TRL's own `sequence` level is wrong with fractional masks.
            mean_E = torch.zeros(len(examples), device=device).index_add(0, example_T, log_ratio_T) / lengths_E
            return replace(tokens, old_logprobs=present_T - mean_E[example_T])
        return tokens
