"""The public trainer. It resolves a request, runs the stages, and in between the RL loop or co-training."""

import os
from collections.abc import Mapping
from typing import Any

from transformers.trainer_utils import TrainOutput

import marl_envs
from marl_agents.specs import Spec
from marl_envs import Game, GameEnv, UsageError
from marl_envs.core.wrappers import bare
from marl_trainers.algorithm import AlgorithmSpec
from marl_trainers.cotraining.driver import Driver
from marl_trainers.distributed import ranks
from marl_trainers.folder import RunFolder
from marl_trainers.models.serving import Engine
from marl_trainers.run.setup import Run, set_up
from marl_trainers.run.stages import Stages
from marl_trainers.settings.config import MultiAgentGRPOConfig
from marl_trainers.settings.request import EvalData, Request, level_of
from marl_trainers.step.collect import Experience
from marl_trainers.step.loop import RLLoop


class MultiAgentGRPOTrainer(RLLoop):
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
        start: A folder in which runs that differ only in their RL share one warm start and its scores.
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
        eval_data: EvalData = None,
        processing_class: Any = None,
        peft_config: Any = None,
        callbacks: Any = None,
        optimizers: Any = (None, None),
        start: str | os.PathLike[str] | None = None,
    ) -> None:
        args = args or MultiAgentGRPOConfig()
        if not isinstance(args, MultiAgentGRPOConfig):
            raise UsageError(f"args must be a MultiAgentGRPOConfig, not a {type(args).__name__}")
        made = _environment(env, env_kwargs or {}, model)
        request = Request(model, made, algorithm, args.asked(), policies, eval_data, processing_class, peft_config)
        run = set_up(request, type(args), None if start is None else RunFolder(start))
        _check_combination(run, any(optimizers))
        self._holdout, self._stages = run.holdout, Stages(run)
        self._driver = Driver(run, callbacks) if request.algorithm.schedule else None
        self._engine = _engine(run)
        self._experience = Experience(request.algorithm, run.roster, run.plan, self._engine)
        super().__init__(
            run.roster, request.algorithm, run.plan, run.args, self._experience, self._stages.scoring.validate,
            callbacks=callbacks, optimizers=optimizers,
        )  # fmt: skip
        self.result: dict[str, Any] | None = None
        """After `train`, the content of `result.json`."""

    def train(self, resume_from_checkpoint: str | bool | None = None) -> TrainOutput:
        """Score the base, warm-start it, run RL, and score again.

        Args:
            resume_from_checkpoint: `True`, or the latest checkpoint, goes on from wherever the run got to.

        Returns:
            TRL's summary of the RL steps. The scores are in `result`.
        """
        with self._stages.begun(resume_from_checkpoint, self._engine) as (checkpoint, self.result):
            if self.result is not None:
                return TrainOutput(self.result["steps"], 0.0, {})
            if self._driver is not None and self.plan.rollouts.max_steps:
                steps, tokens = self._driver.run()
                output = TrainOutput(steps, 0.0, {})
            else:
                output = self.reinforce(checkpoint)
                tokens = self._experience.generated_tokens
            self.result = self._stages.finish(output.global_step, tokens)
        return output

    def prepare_start(self) -> None:
        """Fill the folder given as `start`, unless another run has. `train` does this too."""
        ranks.from_first(self._stages.scoring.check_inputs)
        ranks.from_first(self._stages.prepare_shared_start)


def _environment(env: str | type[Game] | GameEnv, options: Mapping[str, Any], model: Any) -> GameEnv:
    if isinstance(env, str | type):
        level = level_of(model, env)
        return marl_envs.make(env, **(options if level is None else {"level": level, **options}))
    made = bare(env)
    return made.sibling(**options) if options else made


def _engine(run: Run) -> Engine | None:
    if run.args.engine is None:
        return None
    # These import `openai`, which would add a second to the start of every run.
    from marl_trainers.models.servers import RolloutServer
    from marl_trainers.step.syncing import SyncedEngine

    return SyncedEngine(run.roster, run.plan) if run.args.use_vllm else RolloutServer(run.roster, run.plan.place)


def _check_combination(run: Run, has_optimiser: bool) -> None:
    place, update, schedule = run.plan.place, run.plan.update, run.request.algorithm.schedule
    if schedule and has_optimiser:
        raise UsageError("in co-training each role makes its own optimiser; choose it with optim")
    if not schedule and (place.ray_address or place.ray_resources):
        raise UsageError("ray_address and ray_resources are for co-training")
    if run.plan.rollouts.pool_share and (len(run.roster.trained) < 2 or schedule or run.args.engine):
        raise UsageError("pool_share needs two or more trained roles, and no co-training, rollout_server or use_vllm")
    for role in (role for role, settings in run.plan.start.roles.items() if "learning_rate" in settings):
        if role not in run.roster.trained:
            raise UsageError(f"{role} is not trained, so it takes no learning_rate")
        if run.plan.start.weights == "shared" or has_optimiser:
            raise UsageError(f"a learning_rate for {role} needs weights=lora or separate, and the trainer's optimiser")
    for mistaken, why in [
        (ranks.count() == 1, "needs several processes; start them with torchrun or accelerate launch"),
        (run.roster.weights.adapters, "shards only trained weights, so it would save nothing with adapters"),
        (place.fp16, "does not go with fp16; use bf16"),
        (has_optimiser, "makes its own optimiser; choose it with optim"),
        (update.optim not in ("adamw_torch", "adamw_torch_fused", "sgd"), "needs optim to be torch's AdamW or sgd"),
    ]:
        if update.fsdp and mistaken:
            raise UsageError(f"fsdp {why}")
