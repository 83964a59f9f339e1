"""From a request to a run that is ready to begin: its tasks, its plan and its players."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import islice
from typing import Any

import torch

from marl_agents import Episode
from marl_agents.bases import FOLDER_MARK
from marl_agents.local import layers
from marl_agents.local.models import best_dtype, load_model
from marl_agents.local.switches import allow_integer_products
from marl_agents.teams import find_team
from marl_envs import DataError, UsageError
from marl_envs.data.holdout import Holdout
from marl_trainers.distributed import ranks
from marl_trainers.folder import RunFolder
from marl_trainers.models import teacher
from marl_trainers.models.loading import load_bases
from marl_trainers.models.nano import make_nano
from marl_trainers.models.roster import Roster
from marl_trainers.models.weights import make_weights
from marl_trainers.run.checkpoints import check_start
from marl_trainers.run.starts import tasks_of
from marl_trainers.settings.config import MultiAgentGRPOConfig
from marl_trainers.settings.plan import Plan
from marl_trainers.settings.request import FROZEN, TRAIN, Request, storable
from marl_trainers.settings.resolve import Lengths, ModelFacts, teacher_for, with_defaults, with_presets

logger = logging.getLogger("marl_trainers")
_THINKING = re.compile(r"think\w*\|?[>\]]|enable_thinking|reasoning_(content|effort)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Run:
    """All that the stages of a run work with."""

    request: Request
    plan: Plan
    args: MultiAgentGRPOConfig
    """The plan in the form that TRL reads."""
    config: dict[str, Any]
    """The plan in the form that `config.json` stores."""
    holdout: Holdout
    roster: Roster
    folder: RunFolder
    shared_start: RunFolder | None
    """Where runs that differ only in their RL keep the start that they have in common."""
    continues: bool
    """Whether `folder` held a run, from which open settings and `nano` were taken."""


def set_up(
    request: Request, config: type[MultiAgentGRPOConfig] = MultiAgentGRPOConfig, shared_start: RunFolder | None = None
) -> Run:
    """Read the tasks, load the models and resolve the settings of a `request`, as a `config`. Nothing is written."""
    folder = RunFolder(request.asked.get("output_dir") or config().output_dir)
    resumed = _stored_config(folder)
    if resumed:
        request = replace(request, split_rule=resumed.get("split_rule", 1))
    args = with_defaults(request, config, resumed.get("args", {}))
    holdout = tasks_of(request)
    roles = [role for role, spec in request.specs.items() if spec in (TRAIN, FROZEN)]
    prepared = [run for run in (folder, shared_start) if run is not None and run.start.exists()]
    if prepared and (resumed or prepared[0] is shared_start):
        check_start(prepared[0])
    lengths = _stored_config(prepared[0]).get("teacher_lengths") if prepared else None

    @cache
    def sample(player: str) -> list[Episode]:
        if not teacher.has_teacher(holdout.train):
            raise UsageError("nano is fitted to a game's scripted play, and this game has no script; name a model")
        played = teacher.demonstrations(holdout.train, player, roles, args.seed)
        return list(islice(played, teacher.SAMPLE_EPISODES))

    def nano(role: str) -> tuple[Any, Any]:
        player = teacher_for(args, request, is_nano=True)
        stored = _stored_nano(prepared, role)
        return stored or ranks.from_first(lambda: make_nano(sample(player), args.seed, args.context_length))

    def measure(player: str) -> Lengths:
        nonlocal lengths
        lengths = lengths or ranks.from_first(lambda: teacher.measure(bases, sample(player)))
        return lengths

    loading = {"trust_remote_code": args.trust_remote_code, **(args.model_init_kwargs or {})}
    if resumed.get("base_mark") and not resumed["base_mark"].startswith(FOLDER_MARK):
        loading["revision"] = resumed["base_mark"]  # the hub may have a later one
    bases = load_bases(request.model, request.tokenizer, roles, loading, nano)
    if not all(layers.serves(base.model) for base in bases):
        logger.warning("prefix trees do not serve this architecture; using padded rows, which is slower")
    facts = ModelFacts(
        count=len(bases),
        parameters=max(base.model.num_parameters() for base in bases),
        warmed=all(base.warmed for base in bases),
        is_nano=all(base.is_nano for base in bases),
        has_layers=all(base.layers for base in bases),
        thinks=any(_THINKING.search(str(base.tokenizer.chat_template)) for base in bases),
        lengths=measure if teacher.has_teacher(holdout.train) else None,
    )
    args = with_presets(args, request, facts, len(holdout.train.tasks))
    if args.warm_start_steps and facts.lengths is None:
        raise UsageError("a warm start learns from a game's scripted play, and this game has no script")

    about = request.describe() | {"data_digest": holdout.digest, "processes": ranks.count(), "teacher_lengths": lengths}
    about["base_mark"] = bases[0].mark if args.weights == "lora" or request.peft_config is not None else None
    plan = Plan.of(about | {"args": {option.name: getattr(args, option.name) for option in fields(args)}})
    for base in bases:
        allow_integer_products(base.model, args.bf16 is None)
    weights = make_weights(bases, plan.start, request.peft_config, _precision(args))
    return Run(
        request=request,
        plan=plan,
        args=args,
        config=storable(about | {"args": args.to_dict()}),
        holdout=holdout,
        roster=Roster(holdout.train, request.specs, bases, weights, plan),
        folder=folder,
        shared_start=shared_start,
        continues=bool(resumed),
    )


def _stored_config(folder: RunFolder) -> dict[str, Any]:
    with suppress(DataError):  # the run says so when it begins
        return folder.read_config() if folder.config.is_file() else {}
    return {}


def _stored_nano(prepared: Sequence[RunFolder], role: str) -> tuple[Any, Any] | None:
    """A start that is ready has the tokenizer that the teacher would be played for."""
    team = find_team(str(prepared[0].start)) if prepared else None
    member = team.members.get(role) if team else None
    if not (team and member and member.model):
        return None
    model, tokenizer = load_model(team.locate(member.model))
    for parameter in model.parameters():  # mapped from a file, they are aligned otherwise, and products round otherwise
        parameter.data = parameter.data.clone()
    return model, tokenizer


def _precision(args: MultiAgentGRPOConfig) -> torch.dtype:
    if args.fp16 or args.bf16:
        return torch.float16 if args.fp16 else torch.bfloat16
    return best_dtype(args.device) if args.bf16 is None else torch.float32
