"""The RL loop: examples from a source, their gradient, and a step of TRL's optimiser, with logs and checkpoints."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback
from transformers.trainer_utils import TrainOutput

from marl_agents import write_episodes
from marl_agents.progress import Advance, progress
from marl_envs.cache import staged
from marl_trainers.algorithm import Algorithm
from marl_trainers.distributed import ranks
from marl_trainers.distributed.sharding import Shards
from marl_trainers.folder import RunFolder, step_of
from marl_trainers.models.roster import Roster
from marl_trainers.models.saving import load_team, save_team
from marl_trainers.settings.config import MultiAgentGRPOConfig
from marl_trainers.settings.plan import Plan
from marl_trainers.step.collect import Rollout, Source
from marl_trainers.step.examples import Example
from marl_trainers.step.metrics import Warnings, progress_note
from marl_trainers.step.tracking import open_wandb_run
from marl_trainers.step.trl_bridge import TRLBridge
from marl_trainers.step.update import Update


class RLLoop(TRLBridge):
    """Trains the roles of a roster on the examples of a source.

    Args:
        args: The plan in the form that TRL reads.
        validate: Gives the present weights' scores on the validation split.
        options: `callbacks` and `optimizers`, for TRL.
    """

    def __init__(
        self,
        roster: Roster,
        algorithm: Algorithm,
        plan: Plan,
        args: MultiAgentGRPOConfig,
        source: Source,
        validate: Callable[[], dict[str, float]],
        **options: Any,
    ) -> None:
        super().__init__(roster.weights.model, roster.bases[0].tokenizer, args, **options)
        self.algorithm, self.plan = algorithm, plan
        self._roster, self._source, self._validate = roster, source, validate
        self._folder = RunFolder(plan.place.output_dir)
        self._examples: list[Example] = []
        self._advance: Advance = lambda *_: None
        self._tokens_checked = 0
        self._warnings = Warnings()
        rates = {role: plan.start.roles.get(role, {}).get("learning_rate") for role in roster.trained}
        self._rates = [(roster.weights.of(r).parameters_of(r), rate) for r, rate in rates.items() if rate is not None]
        self.add_callback(_AfterStep(self._after_step))

    def reinforce(self, checkpoint: Path | None) -> TrainOutput:
        """Take the plan's steps, or those after a `checkpoint`, from the weights at which RL begins."""
        roster, source, steps = self._roster, self._source, step_of(checkpoint)
        if self.plan.update.fsdp and self._shards is None:
            self._shards = Shards(roster.weights.trained, roster.dtype)
        if self.plan.update.beta:
            roster.remember_start()
        source.begin(checkpoint)
        if checkpoint is not None:
            load_team(roster, checkpoint)
        if not self.plan.rollouts.max_steps or not source.goes_on(steps, self.record):
            return TrainOutput(steps, 0.0, {})
        self._tokens_checked = source.generated_tokens
        if "wandb" in self.plan.place.report_to and ranks.rank() == 0:
            open_wandb_run(self.plan)
        with rl_progress(self.plan, steps, source.generated_tokens) as self._advance:
            return super().train(checkpoint and str(checkpoint))

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """Leave one step's gradient on the parameters, and return its loss. The arguments are TRL's, and unused."""
        began = time.perf_counter()
        number, reuse = divmod(self.state.global_step, self.plan.update.num_iterations)
        if not reuse:
            self._examples = self._collect(number)
        rolled = time.perf_counter()
        loss = self._backward(self._examples)
        self.scale_loss(any(parameter.grad is not None for parameter in self._roster.weights.trained))
        times = {"rollout": rolled - began, "update": time.perf_counter() - rolled, "clock": time.time()}
        self.record({f"time/{name}": seconds for name, seconds in times.items()})
        return loss * ranks.count()  # the trainer logs the mean over processes

    def _collect(self, number: int) -> list[Example]:
        self.model.eval()
        rollout = self._source.collect(number)
        if ranks.rank() == 0:
            self.record(rollout.metrics)
            if "generated_tokens" in rollout.metrics:  # it was played here
                self._report(rollout)
        return rollout.examples

    def _backward(self, examples: Sequence[Example]) -> torch.Tensor:
        self.model.train()
        update = Update(
            roster=self._roster,
            plan=self.plan,
            algorithm=self.algorithm,
            trl_loss=partial(self.trl_loss, step_turns=sum(ranks.gathered(len(examples)))),
            accelerator=self.accelerator,
            shards=self._shards,
            record=self.record,
        )
        return update.backward(examples)

    def _after_step(self, control: Any) -> None:
        """Validate at each share of a budget in tokens. When the source has no more, make this step the last."""
        self.scale_loss(True)
        budget, place = self.plan.rollouts.max_generated_tokens, self.plan.place
        by_share = budget and place.eval_strategy == "steps" and 0 < place.eval_steps < 1
        if by_share and self.state.global_step % self.plan.update.num_iterations == 0:
            before, self._tokens_checked = self._tokens_checked, self._source.generated_tokens
            between = place.eval_steps * budget
            control.should_evaluate |= self._tokens_checked // between > before // between
        if not self._source.goes_on(self.state.global_step, self.record):
            control.should_training_stop, control.should_save = True, place.save_strategy != "no"
            control.should_log, control.should_evaluate = True, place.eval_strategy != "no"

    def _report(self, rollout: Rollout) -> None:
        """Warn of a step that teaches little, store one group with its advantages, and move the progress bar."""
        metrics, step = rollout.metrics, self.state.global_step + 1
        advantages = {example.turn.id: example.advantage for example in rollout.examples}
        self._warnings.check(step, metrics, any(advantages.values()))
        stored = []
        for episode in rollout.groups[0].episodes if rollout.groups else ():
            turns = tuple(replace(turn, advantage=advantages.get(turn.id)) for turn in episode.turns)
            stored.append(replace(episode, turns=turns, labels={"phase": "rl", "step": step}))
        write_episodes(self._folder.episodes, stored)
        if self.plan.place.log_completions:
            self.show_turns(stored)
        by_tokens = self.plan.rollouts.max_generated_tokens is not None
        done = metrics["generated_tokens"] if by_tokens else self.plan.update.num_iterations
        self._advance(int(done), progress_note(metrics))

    def evaluate(self, *_: Any, metric_key_prefix: str = "eval", **__: Any) -> dict[str, float]:
        """Log and return the greedy scores on the validation split, with `metric_key_prefix` before each name."""
        training = self.model.training
        self.model.eval()
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in ranks.from_first(self._validate).items()}
        if metrics:
            self.log(dict(metrics))
        self.model.train(training)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Send `logs` to the callbacks, as TRL does, and during RL to `metrics.jsonl` too."""
        super().log(logs, start_time)
        if self.is_in_train and "train_runtime" not in logs and ranks.rank() == 0:
            self._folder.log({"phase": "rl", **self.state.log_history[-1]})

    def _keep_checkpoint(self) -> None:
        step, writes = self.state.global_step, ranks.rank() == 0
        with ExitStack() as stack:
            checkpoint = ranks.from_first(lambda: stack.enter_context(staged(self._folder.checkpoint(step))))
            self.write_checkpoint(checkpoint)
            ranks.gathered(None)  # each process has added its random state
            if writes:
                self._folder.mark(checkpoint, step=step, **self._source.save(checkpoint))
        if writes and self.plan.place.save_total_limit:
            self._folder.prune(self.plan.place.save_total_limit)

    def _save_weights(self, folder: Path) -> None:
        save_team(self._roster, folder, in_run=self._staging is not None)


class _AfterStep(TrainerCallback):
    def __init__(self, act: Callable[[Any], None]) -> None:
        self._act = act

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._act(control)


def rl_progress(plan: Plan, steps: int, tokens: int) -> AbstractContextManager[Advance]:
    """A progress bar over the budget of the `plan`, of which `steps` and `tokens` are spent."""
    shown = not plan.place.disable_tqdm and ranks.rank() == 0
    if plan.rollouts.max_generated_tokens is not None:
        return progress("RL tokens" if shown else None, plan.rollouts.max_generated_tokens, tokens)
    return progress("RL" if shown else None, plan.rollouts.max_steps, steps)
