"""Who plays each role in a run, and with which weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from marl_agents import Episode, Policy
from marl_agents.local.models import best_dtype
from marl_agents.local.policy import LocalPolicy
from marl_agents.memory import Memory, MemorySettings, remembering
from marl_agents.rollouts import plain_options
from marl_agents.settings import called_with
from marl_agents.specs import PolicyLoader, Spec, check_roles, make_sampling
from marl_agents.teams import Member, Team
from marl_envs import GameEnv, UsageError
from marl_envs.core.game import PLAYERS
from marl_envs.errors import unknown
from marl_trainers.algorithm import Algorithm, scripted_roles
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.loading import load_bases
from marl_trainers.nano_cache import cache_folder
from marl_trainers.presets import with_presets
from marl_trainers.signals import Models
from marl_trainers.warm_start import demonstrations
from marl_trainers.weights import SeparateWeights, Weights, lora_config

TRAIN, FROZEN = "train", "frozen"
_SAMPLE_EPISODES = 1024


class Roster:
    """Loads the models, settles the open settings, and builds every role's policy."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        env: GameEnv,
        specs: Mapping[str, Spec],
        algorithm: Algorithm,
        args: MultiAgentGRPOConfig,
        peft_config: Any,
    ) -> None:
        check_roles(env, {**specs, **args.roles})
        if args.warm_start_teacher not in PLAYERS:
            raise unknown("teacher", args.warm_start_teacher, PLAYERS)
        self.env = env
        scripted = scripted_roles(algorithm, env)
        self.specs = {role: specs.get(role, "expert" if role in scripted else TRAIN) for role in env.roles}
        self.trained = [role for role, spec in self.specs.items() if spec == TRAIN]
        self.frozen = [role for role, spec in self.specs.items() if spec == FROZEN]
        if not self.trained:
            raise UsageError("no role is left to train")
        modelled = self.trained + self.frozen
        sample = list(islice(demonstrations(env, args.warm_start_teacher, modelled, args.seed), _SAMPLE_EPISODES))
        self.bases = load_bases(model, tokenizer, modelled, sample, args)
        self.tokenizers = {role: base.tokenizer for base in self.bases for role in base.roles}
        self.args = args = with_presets(args, algorithm.defaults, self.bases, sample, adapters=peft_config is not None)
        self.weights = self._weights(peft_config)

        self.local = {role: self._local_policy(role, role in self.frozen) for role in modelled}
        for role in self.trained:
            if self.local[role].sampling.temperature == 0:
                raise UsageError(f"{role} is trained, so it needs a temperature above 0")
        self.models = Models(self.local, {role: self._local_policy(role, True) for role in modelled})
        self.memory_settings = called_with(MemorySettings, args.memory_kwargs, "memory setting")
        self.memories = {role: Memory(self.memory_settings) for role in self.trained if args.memory}
        self.sampled, self.greedy = (remembering(policies, self.memories) for policies in self._policies())
        self.cache = self._cache(sample) if all(base.is_nano for base in self.bases) else None
        """Where this nano's warm start is kept."""

    def sampling(self, role: str) -> dict[str, Any]:
        args = self.args
        shared = {
            "temperature": args.temperature,
            "max_completion_length": args.max_completion_length,
            "chat_template_kwargs": args.chat_template_kwargs or {},
            "context_length": args.context_length,
        }
        return shared | args.roles.get(role, {})

    @property
    def keeps_base(self) -> bool:
        """Whether the run folder needs its own copy of the base that its adapters sit on."""
        return bool(self.weights.adapters) and self.bases[0].source is None

    def save(self, folder: Path, *, in_run: bool) -> None:
        """Write the weights, memories and a `team.json`. In a run folder, that may point to its `start` and `base`."""
        separate = isinstance(self.weights, SeparateWeights)
        self.weights.save(folder)
        for role in self.local if separate else self.trained[:1]:
            self.tokenizers[role].save_pretrained(folder / role if separate else folder)
        base = self.bases[0].source or ("../base" if in_run else "./base")
        if self.keeps_base and not in_run:
            self.save_base(folder / "base")
        members = {role: Member(policy=spec if isinstance(spec, str) else None) for role, spec in self.specs.items()}
        for role in self.local:
            where, adapter = f"./{role}" if separate else ".", self.weights.adapters.get(role)
            if role in self.frozen and adapter != role and not separate:
                where = "../start" if in_run else "./start"
                if not in_run:
                    with self.weights.of(role).use(role, at_start=True):
                        self.weights.save(folder / "start")
                    self.tokenizers[role].save_pretrained(folder / "start")
            memory = f"./memory/{role}.json" if role in self.memories else None
            if memory:
                self.memories[role].save(folder / memory)
            sampling = {name: value for name, value in self.sampling(role).items() if name != "temperature"}
            model = base if adapter else where
            members[role] = Member(model, adapter and f"{where}/{adapter}", sampling=sampling, memory=memory)
        Team(folder, self.env.metadata["name"], plain_options(self.env), members).save()

    def load(self, folder: Path) -> None:
        self.weights.load(folder)
        for role, memory in self.memories.items():
            memory.load(folder / "memory" / f"{role}.json")

    def save_base(self, folder: Path) -> None:
        """The first base, as a plain model folder."""
        self.weights.of(self.bases[0].roles[0]).save_base(folder)
        self.bases[0].tokenizer.save_pretrained(folder)

    def _weights(self, peft_config: Any) -> Weights | SeparateWeights:
        args, (first, *others) = self.args, self.bases
        automatic = best_dtype(args.device) if args.bf16 is None else torch.float32
        dtype = torch.float16 if args.fp16 else torch.bfloat16 if args.bf16 else automatic
        if args.weights == "separate":
            if peft_config is not None:
                raise UsageError("a peft_config goes with weights=lora or weights=shared, not with separate models")
            models = {role: model for base in self.bases for role, model in base.copies().items()}
            return SeparateWeights({role: Weights(model, [role], None, False, dtype) for role, model in models.items()})
        if others:
            raise UsageError(f"roles with different models need weights=separate, not {args.weights}")
        if peft_config is None and args.weights == "lora":
            peft_config = lora_config(args.lora_rank)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(args.seed)
            return Weights(first.model, first.roles, peft_config, args.weights == "lora", dtype)

    def _cache(self, sample: Sequence[Episode]) -> Path:
        args, dtype = self.args, self.weights.of(self.trained[0]).dtype
        settings = {name: value for name, value in vars(args).items() if name.startswith("warm_start_")}
        settings["memory"] = self.memory_settings if args.warm_start_recall else None
        return cache_folder(sample, settings, args.seed, [*self.local], dtype, args.context_length, len(self.env.tasks))

    def _policies(self) -> tuple[dict[str, Policy], dict[str, Policy]]:
        """The policies for rollouts, and their greedy twins for evaluation."""
        sampled: dict[str, Policy] = dict(self.local)
        greedy: dict[str, Policy] = {r: self._local_policy(r, r in self.frozen, temperature=0) for r in self.local}
        loader = PolicyLoader(self.env)
        for role, spec in self.specs.items():
            if role not in self.local:
                own = self.args.server_kwargs | self.args.roles.get(role, {})
                sampled[role] = loader.load(spec, role, {"temperature": self.args.temperature} | own)
                greedy[role] = loader.load(spec, role, own | {"temperature": 0})
        return sampled, greedy

    def _local_policy(self, role: str, at_start: bool, **changes: Any) -> LocalPolicy:
        weights, sampling = self.weights.of(role), make_sampling(self.sampling(role) | changes)
        activate = partial(_playing, weights, role, at_start)
        return LocalPolicy(weights.model, self.tokenizers[role], sampling, activate, self.args.micro_batch_tokens)


@contextmanager
def _playing(weights: Weights, role: str, at_start: bool) -> Iterator[None]:
    with weights.use(role, at_start=at_start), weights.autocast():
        yield
