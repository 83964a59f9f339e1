"""The trainer: task, episodes, groups, credit, packed batches, TRL's loss, weights."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers.trainer_utils import TrainOutput

import marl_envs
from marl_agents import write_episodes
from marl_agents.local import attention
from marl_agents.local.scoring import Scorer
from marl_agents.progress import Advance
from marl_agents.rollouts import plain_options
from marl_agents.specs import Spec
from marl_envs import Game, GameEnv, UsageError
from marl_envs.cache import staged
from marl_trainers import ranks
from marl_trainers.algorithm import AlgorithmSpec, check_applies, find_algorithm
from marl_trainers.batches import Example
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.cotraining.driver import Driver
from marl_trainers.experience import Experience, Rollout
from marl_trainers.holdout import hold_out, name_sets
from marl_trainers.roster import Roster
from marl_trainers.serving import RolloutServer
from marl_trainers.sharding import Shards, check_shardable
from marl_trainers.stages import Stages, step_of
from marl_trainers.trl_bridge import TRLBridge

logger = logging.getLogger("marl_trainers")


class MultiAgentGRPOTrainer(TRLBridge):
    """Trains the roles of one environment, and writes a run folder to `args.output_dir`.

    Args:
        model: `"nano"`, a Hugging Face id, a folder, or a loaded model (with `processing_class`). A mapping by role
            gives each role its own.
        env: An id, `file.py:name`, a `Game` subclass, or an environment from `marl_envs.make`.
        algorithm: A built-in's name, `file.py:name`, an `Algorithm`, or a function from `algorithm_kwargs` to one.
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
        algorithm: AlgorithmSpec = "grpo",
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
        self.algorithm = find_algorithm(algorithm, args.algorithm_kwargs)
        made = _environment(env, env_kwargs or {})
        check_applies(self.algorithm, made)
        sets = name_sets(eval_data)
        self._holdout = hold_out(made, sets)
        self._roster = Roster(
            model, processing_class, self._holdout.train, policies or {}, self.algorithm, args, peft_config
        )
        if not all(attention.serves(base.model) for base in self._roster.bases):
            logger.warning("prefix trees do not serve this architecture; using padded rows, which is slower")
        super().__init__(
            self._roster.weights.model,
            self._roster.bases[0].tokenizer,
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
            "model": {role: _name(own) for role, own in model.items()} if isinstance(model, Mapping) else _name(model),
            "policies": {role: _name(spec) for role, spec in self._roster.specs.items()},
            "eval_data": {name: _name(source) for name, source in sets.items()},
            "processes": ranks.count(),
        }
        self._stages = Stages(self._roster, self._holdout, self.args, experiment)
        self._driver: Driver | None = None
        if self.algorithm.schedule is not None:
            if any(optimizers):
                raise UsageError("in co-training each role makes its own optimiser; choose it with optim")
            self._driver = Driver(
                self.algorithm, self._roster, {"env": made, "eval_data": sets, "callbacks": callbacks}
            )
        elif args.ray_address or args.ray_resources:
            raise UsageError("ray_address and ray_resources are for co-training, as with the algorithm mrlx")
        if args.fsdp:
            check_shardable(self._roster, optimizers)
        self._server = RolloutServer(args.rollout_server, self._roster) if args.rollout_server else None
        self._experience = Experience(self.algorithm, self._roster, self._server)
        self._examples: list[Example] = []
        self._marks: dict[str, Any] = {}
        """Noted in each checkpoint's `progress.json`."""
        self._advance: Advance | None = None
        self._warned_of_ties = False
        self.result: dict[str, Any] | None = None
        """After `train`, the content of `result.json`."""

    def train(self, resume_from_checkpoint: str | bool | None = None) -> TrainOutput:
        """Score the base, warm-start it, run RL, and score again. `True` resumes from wherever the run got to."""
        checkpoint = self._begin(resume_from_checkpoint)
        output = self._reinforce(checkpoint) if self.args.max_steps else self._no_steps(None)
        self.result = self._stages.finish(output.global_step, self._experience.generated_tokens)
        return output

    def _begin(self, resume: str | bool | None) -> Path | None:
        checkpoint = self._stages.begin(resume, self._server)
        self._experience.align_signals()
        if self.args.fsdp and self._shards is None:
            self._shards = Shards(self._roster)
        roster, embeds = self._roster, any(signal.embeds for signal in self._experience.signals.values())
        # A frozen role with weights of its own needs no copy to stay as it is.
        if self.beta or embeds or (roster.frozen and self.args.weights == "shared"):
            for weights in {roster.weights.of(role) for role in roster.trained}:
                weights.remember_start()
        return checkpoint

    def _reinforce(self, checkpoint: Path | None) -> TrainOutput:
        roster, experience = self._roster, self._experience
        if self._driver is not None:
            self.model.cpu()  # the actors may want this device
            with self._stages.rl_progress(None, 0) as advance:
                steps, experience.generated_tokens = self._driver.run(advance)
            self.model.to(self.args.device)
            return TrainOutput(steps, 0.0, {})
        if checkpoint is not None:
            experience.load(checkpoint)
            if experience.spent:
                roster.load(checkpoint)
                return self._no_steps(checkpoint)
        with self._stages.rl_progress(checkpoint, experience.generated_tokens) as self._advance:
            return super().train(checkpoint and str(checkpoint))

    def _no_steps(self, checkpoint: Path | None) -> TrainOutput:
        return TrainOutput(step_of(checkpoint), 0.0, {})

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        began = time.perf_counter()
        number, reuse = divmod(self.state.global_step, self.args.num_iterations)
        if not reuse:
            self._examples = self._collect(number)
        rolled = time.perf_counter()
        loss = self._backward(self._examples)
        self.record({"time/rollout": rolled - began, "time/update": time.perf_counter() - rolled})
        if self._experience.spent and reuse == self.args.num_iterations - 1:
            self._stop(self.control)
        return loss * ranks.count()  # the trainer logs the mean over processes

    def _stop(self, control: Any) -> None:
        """End RL with this step, as if it were the last of `max_steps`."""
        control.should_training_stop, control.should_save = True, self.args.save_strategy != "no"
        control.should_log, control.should_evaluate = True, self.args.eval_strategy != "no"

    def evaluate(self, *_: Any, metric_key_prefix: str = "eval", **__: Any) -> dict[str, float]:
        """Greedy success on the validation split."""
        with ranks.together():
            scores = self._stages.validate()
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in ranks.gathered(scores)[0].items()}
        if metrics:
            training = self.model.training
            self.model.eval()
            self.log(dict(metrics))
            self.model.train(training)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        if self.is_in_train and "train_runtime" not in logs and self._stages.writes:
            self._stages.folder.log({"phase": "rl", **self.state.log_history[-1]})

    def _keep_checkpoint(self) -> None:
        folder, step = self._stages.folder, self.state.global_step
        with ExitStack() as stack:
            mine = stack.enter_context(staged(folder.path / f"checkpoint-{step}")) if self._stages.writes else None
            checkpoint = ranks.gathered(mine)[0]
            assert checkpoint is not None
            self.write_checkpoint(checkpoint)
            ranks.gathered(None)  # each process has added its random state
            if mine is not None:
                self._experience.save(mine)
                folder.mark_logs(mine, step=step, **self._marks)
        if self._stages.writes:
            folder.prune(self.args.save_total_limit)

    def _save_weights(self, folder: Path) -> None:
        self._roster.save(folder, in_run=self._staging is not None)

    def _load_weights(self, folder: Path) -> None:
        self._roster.load(folder)

    def _collect(self, number: int) -> list[Example]:
        """Play the `number`-th rollout, and give its turns their credit."""
        for role in self._roster.trained:
            self._roster.local[role].version = self.state.global_step
        rollout = self._experience.collect(number)
        self._report(rollout)
        return rollout.examples

    def _report(self, rollout: Rollout) -> None:
        groups, examples, metrics = rollout.groups, rollout.examples, rollout.metrics
        if not self._stages.writes:
            return
        self.record(metrics)
        idle = not any(example.advantage for example in examples) and metrics.get("tied_groups", 1) == 1
        if metrics["faults"] and not groups:
            logger.warning(
                "step %d has nothing to learn from: servers' faults left no group", self.state.global_step + 1
            )
        elif idle and not self._warned_of_ties:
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
            done = metrics["generated_tokens"] if self.args.max_generated_tokens else self.args.num_iterations
            self._advance(int(done), f"success {metrics.get('success', 0):.2f}")

    def _backward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Leave the batch's gradient on the parameters. A role with nothing to learn leaves none, not zeros."""
        parameters = self._shards.masters if self._shards else self._roster.weights.trained
        loss = torch.zeros((), device=self.args.device)
        self.model.train()
        for role in self._roster.trained:
            # Set aside what earlier roles left on shared weights, to measure this role's gradient alone.
            earlier = [parameter.grad for parameter in parameters]
            for parameter in parameters:
                parameter.grad = None
            loss += self._role_backward(
                role, [e for e in examples if e.turn.role == role and (e.advantage or self.beta)]
            )
            if self._shards:
                self._shards.sum_gradients()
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
        weights, temperature = self._roster.weights.of(role), self._roster.local[role].sampling.temperature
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
