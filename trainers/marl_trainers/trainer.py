"""The trainer: task, episodes, groups, credit, packed batches, TRL's loss, weights."""

import itertools
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
from transformers.trainer_utils import TrainOutput

import marl_envs
from marl_agents import Episode, Group, rollout, write_episodes
from marl_agents.episodes import Branch
from marl_agents.local import attention
from marl_agents.local.scoring import Scorer
from marl_agents.progress import Advance
from marl_agents.rollouts import plain_options, started
from marl_agents.specs import Spec
from marl_envs import Game, GameEnv, UsageError
from marl_envs.cache import staged
from marl_trainers.algorithm import Algorithm, find_algorithm
from marl_trainers.batches import Example, assign_credit
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.holdout import hold_out, name_sets
from marl_trainers.metrics import rollout_metrics
from marl_trainers.roster import Roster
from marl_trainers.stages import Stages
from marl_trainers.trl_bridge import TRLBridge

logger = logging.getLogger("marl_trainers")


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"tasks/{seed}/{epoch}").sample(range(count), count)


class MultiAgentGRPOTrainer(TRLBridge):
    """Trains the roles of one environment, and writes a run folder to `args.output_dir`.

    Args:
        model: `"nano"`, a Hugging Face id, a folder, or a loaded model (with `processing_class`).
        env: An id, `file.py:name`, a `Game` subclass, or an environment from `marl_envs.make`.
        algorithm: A built-in's name, `file.py:name` or an `Algorithm`.
        env_kwargs: Options for `marl_envs.make`, such as `level` and `data`.
        policies: By role: `"train"`, `"frozen"` (the warm-started model, kept as it is) or any policy spec. Solving
            roles are trained and supporting roles scripted unless named here.
        eval_data: Held-out sets by name, in place of the source's test split.
        peft_config: Train adapters of this kind: one for all roles, or one each with `weights="lora"`.
    """

    def __init__(
        self,
        model: Any,
        env: str | type[Game] | GameEnv,
        algorithm: str | Algorithm = "grpo",
        args: MultiAgentGRPOConfig | None = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        policies: Mapping[str, Spec] | None = None,
        eval_data: Mapping[str, Any] | Sequence[str] | str | None = None,
        processing_class: Any = None,
        peft_config: Any = None,
        callbacks: Any = None,
        optimizers: Any = (None, None),
    ) -> None:
        args = args or MultiAgentGRPOConfig()
        if not isinstance(args, MultiAgentGRPOConfig):
            raise UsageError(f"args must be a MultiAgentGRPOConfig, not a {type(args).__name__}")
        self.algorithm = find_algorithm(algorithm)
        made = _environment(env, env_kwargs or {})
        sets = name_sets(eval_data)
        self._holdout = hold_out(made, sets)
        self._roster = Roster(model, processing_class, self._holdout.train, policies or {}, args, peft_config)
        if not attention.serves(self._roster.weights.base):
            logger.warning("prefix trees do not serve this architecture; using padded rows, which is slower")
        super().__init__(
            self._roster.weights.model,
            self._roster.tokenizer,
            self._roster.args,
            callbacks=callbacks,
            optimizers=optimizers,
        )
        experiment = {
            "env_id": made.metadata["name"],
            "options": plain_options(made),
            # Data in memory and functions cannot be stored, so only a program can resume such a run.
            "unstored": sorted(
                {key for key, value in made.options.items() if value is not None} - {*plain_options(made)}
            ),
            "algorithm": _name(algorithm),
            "model": _name(model),
            "policies": {role: _name(spec) for role, spec in self._roster.specs.items()},
            "eval_data": {name: _name(source) for name, source in sets.items()},
        }
        self._stages = Stages(self._roster, self._holdout, self.args, experiment)
        self._examples: list[Example] = []
        self._advance: Advance | None = None
        self._warned_of_ties = False
        self.result: dict[str, Any] | None = None
        """After `train`, the content of `result.json`."""

    def train(self, resume_from_checkpoint: str | bool | None = None) -> TrainOutput:
        """Score the base, warm-start it, run RL, and score again. `True` resumes from wherever the run got to."""
        checkpoint = self._stages.begin(resume_from_checkpoint)
        output = TrainOutput(0, 0.0, {})
        if self.args.max_steps:
            with self._stages.rl_progress(checkpoint) as self._advance:
                output = super().train(checkpoint and str(checkpoint))
        self.result = self._stages.finish(self.state.global_step)
        return output

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        began = time.perf_counter()
        if self.state.global_step % self.args.num_iterations == 0:
            self._examples = self._collect(self.state.global_step // self.args.num_iterations)
        rolled = time.perf_counter()
        loss = self._backward(self._examples)
        self.record({"time/rollout": rolled - began, "time/update": time.perf_counter() - rolled})
        return loss

    def evaluate(self, *_: Any, metric_key_prefix: str = "eval", **__: Any) -> dict[str, float]:
        """Greedy success on the validation split."""
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in self._stages.validate().items()}
        if metrics:
            training = self.model.training
            self.model.eval()
            self.log(dict(metrics))
            self.model.train(training)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        if self.is_in_train and "train_runtime" not in logs:
            self._stages.folder.log({"phase": "rl", **self.state.log_history[-1]})

    def save_checkpoint(self) -> None:
        folder = self._stages.folder
        with staged(folder.path / f"checkpoint-{self.state.global_step}") as checkpoint:
            self.write_checkpoint(checkpoint)
            folder.mark_logs(checkpoint, step=self.state.global_step)
        folder.prune(self.args.save_total_limit)

    def save_weights(self, folder: Path) -> None:
        self._roster.save(folder, in_run=self._staging is not None)

    def load_weights(self, folder: Path) -> None:
        self._roster.weights.load(folder)

    def _collect(self, number: int) -> list[Example]:
        """Play the `number`-th rollout, and give its turns their credit."""
        args, roster, env = self.args, self._roster, self._holdout.train
        for role in roster.trained:
            roster.local[role].version = self.state.global_step
        played: list[Episode] = []
        calls = itertools.count()

        def play(starts: Sequence[GameEnv | Branch]) -> list[Episode]:
            seed = f"{args.seed}.{number}.{next(calls)}"
            episodes = rollout(starts, roster.sampled, seed=seed, trained=roster.trained)
            played.extend(episodes)
            return episodes

        tasks = args.per_device_train_batch_size // args.num_generations
        places = [divmod(drawn, len(env.tasks)) for drawn in range(number * tasks, (number + 1) * tasks)]
        positions = [_epoch_order(len(env.tasks), args.seed, e)[at] if args.shuffle_dataset else at for e, at in places]
        groups = self.algorithm.sampler(started(env, positions), play, args.num_generations)
        examples = assign_credit(groups, self.algorithm)
        self._report(played, groups, examples)
        return examples

    def _report(self, played: Sequence[Episode], groups: Sequence[Group], examples: Sequence[Example]) -> None:
        metrics = rollout_metrics(played, groups)
        self.record(metrics)
        if not any(example.advantage for example in examples) and not self._warned_of_ties:
            self._warned_of_ties = True
            logger.warning(
                "step %d has nothing to learn from: in every group, all episodes earned the same. If they all fail, "
                "try a lower level or a longer warm start; if they all succeed, a higher level; "
                "or raise num_generations",
                self.state.global_step + 1,
            )
        advantages = {example.turn.id: example.advantage for example in examples}
        labels = {"phase": "rl", "step": self.state.global_step + 1}
        write_episodes(
            self._stages.folder.episodes,
            (
                replace(e, labels=labels, turns=tuple(replace(t, advantage=advantages.get(t.id)) for t in e.turns))
                for group in groups[:1]
                for e in group.episodes
            ),
        )
        if self._advance is not None:
            self._advance(self.args.num_iterations, f"success {metrics.get('success', 0):.2f}")

    def _backward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Leave the batch's gradient on the parameters. A role with nothing to learn leaves none, not zeros."""
        parameters = self._roster.weights.trained
        loss = torch.zeros((), device=self.args.device)
        self.model.train()
        for role in self._roster.trained:
            # Set aside what earlier roles left on shared weights, to measure this role's gradient alone.
            earlier = [parameter.grad for parameter in parameters]
            self.model.zero_grad()
            loss += self._role_backward(
                role, [e for e in examples if e.turn.role == role and (e.advantage or self.beta)]
            )
            norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
            scale = self.accelerator.scaler.get_scale() if self.accelerator.scaler else 1.0
            self.record({f"{role}/grad_norm": norm.item() / scale})
            for parameter, grad in zip(parameters, earlier, strict=True):
                if grad is not None:
                    parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        return loss

    def _role_backward(self, role: str, examples: Sequence[Example]) -> torch.Tensor:
        weights, temperature = self._roster.weights, self._roster.local[role].sampling.temperature
        total = torch.zeros((), device=self.args.device)
        scorer = Scorer(weights.model, temperature, self.args.micro_batch_tokens, weights.autocast)
        turns = [example.turn for example in examples]
        with weights.use(role, at_start=True):
            references = scorer.logprobs(turns) if self.beta else []
        with weights.use(role):
            for indices, logprobs, entropies in scorer.passes(turns):
                batch = [examples[index] for index in indices]
                reference = torch.cat([references[index] for index in indices]) if self.beta else None
                loss = self.clipped_loss(batch, logprobs, entropies, reference, self.algorithm.ratio == "turn")
                self.accelerator.backward(loss)
                total += loss.detach()
                sampled = (value for example in batch for value in example.turn.logprobs)
                self.record({"log_ratio": fmean(abs(a - b) for a, b in zip(logprobs.tolist(), sampled, strict=True))})
        return total


def _environment(env: str | type[Game] | GameEnv, options: Mapping[str, Any]) -> GameEnv:
    if not isinstance(env, GameEnv):
        return marl_envs.make(env, **options)
    made: Any = env  # PettingZoo is untyped, so a type checker cannot tell its environments from classes
    return made.sibling(**options) if options else made


def _name(thing: object) -> str | None:
    """What a setting is called in `config.json`. A Python object has no name there."""
    return str(thing) if isinstance(thing, str | Path) else None
