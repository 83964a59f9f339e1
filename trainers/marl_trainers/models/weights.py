"""One model's weights as several roles use them: shared or by adapter, as they are now or as RL found them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, load_peft_weights, set_peft_model_state_dict

from marl_agents.local.models import cast_weights, load_model
from marl_envs import UsageError
from marl_trainers.models.loading import Base
from marl_trainers.settings.plan import Part

_SHARED = "shared"


class Weights:
    """Trained parameters are always float32. `dtype` is what the forward pass computes in."""

    def __init__(self, model: Any, roles: Sequence[str], peft_config: Any, per_role: bool, dtype: torch.dtype) -> None:
        if isinstance(model, PeftModel):
            raise UsageError("pass the base model and a peft_config, or merge the adapter first")
        if getattr(peft_config, "is_prompt_learning", False):
            raise UsageError("prompt-learning adapters are not supported; use one that changes weights, such as LoRA")
        if getattr(model, "is_quantized", False) and peft_config is None:
            raise UsageError("quantised weights cannot be trained themselves; set weights=lora")
        self.base, self.dtype = model, dtype
        self.adapters: dict[str, str] = {}
        """The name of each role's adapter."""
        self._by_adapter: dict[str, list[torch.nn.Parameter]] = {}
        self._base_parameters = dict(model.named_parameters())
        cast_weights(model, torch.float32 if peft_config is None or dtype != torch.bfloat16 else dtype)
        if peft_config is not None:
            self.adapters = {role: role if per_role else _SHARED for role in roles}
            first, *others = dict.fromkeys(self.adapters.values())
            model = get_peft_model(model, peft_config, adapter_name=first)
            self._by_adapter[first] = [parameter for parameter in model.parameters() if parameter.requires_grad]
            for name in others:
                earlier = set(model.parameters())
                model.add_adapter(name, model.peft_config[first])
                self._by_adapter[name] = [parameter for parameter in model.parameters() if parameter not in earlier]
            model.set_requires_grad([first, *others])
        self.model = model
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        for parameter in self.trained:
            parameter.data = parameter.data.float()
        self._at_start: list[torch.Tensor] = []

    def of(self, role: str) -> "Weights":
        """The weights that hold `role`: these, for every role."""
        return self

    def parameters_of(self, role: str) -> list[torch.nn.Parameter]:
        """The trained parameters that play `role`."""
        return self._by_adapter[self.adapters[role]] if self.adapters else self.trained

    @contextmanager
    def use(self, role: str, *, at_start: bool = False) -> Iterator[None]:
        """Make the model this role's. Stay inside for the backward pass too, which may run the forward again."""
        if len(set(self.adapters.values())) > 1 and self.model.active_adapter != self.adapters[role]:
            self.model.set_adapter(self.adapters[role])
            for parameter in self.trained:  # set_adapter freezes the others
                parameter.requires_grad_(True)
        with self.replaced_by(self._at_start if at_start else []):
            yield

    @contextmanager
    def replaced_by(self, snapshot: Sequence[torch.Tensor]) -> Iterator[None]:
        """Give the trained parameters the values of a `snapshot`, if it has any."""
        swapped = list(zip(self.trained, snapshot, strict=False))
        current = [parameter.data for parameter, _ in swapped]
        try:
            for parameter, kept in swapped:
                parameter.data = kept
            yield
        finally:
            for (parameter, _), data in zip(swapped, current, strict=True):
                parameter.data = data

    def snapshot(self) -> list[torch.Tensor]:
        """A copy of the trained parameters."""
        return [parameter.detach().clone() for parameter in self.trained]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.base.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def remember_start(self) -> None:
        """Keep the present weights, for the KL reference and for frozen roles."""
        self._at_start = self.snapshot()

    @contextmanager
    def training_base(self) -> Iterator[list[torch.nn.Parameter]]:
        """Train the whole base and not the adapters, which are still at zero."""
        base = list(self._base_parameters.values())
        frozen = [parameter for parameter in base if not parameter.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        yield base
        for parameter in frozen:
            parameter.requires_grad_(False)
        self.model.zero_grad()

    def save_base(self, folder: Path) -> None:
        """As a plain `transformers` model, with no trace of adapters."""
        state = self._base_parameters if self.adapters else None
        self.base.save_pretrained(folder, state_dict=state and {name: value.detach() for name, value in state.items()})

    def load_base(self, folder: Path) -> None:
        saved, _ = load_model(str(folder), dtype=self.base.dtype)
        for name, value in saved.named_parameters():
            self._base_parameters[name].data.copy_(value)

    def save(self, folder: Path) -> None:
        """The trained weights: the model, or a subfolder an adapter."""
        if self.adapters:
            self.model.save_pretrained(folder, save_embedding_layers=False)
        else:
            self.save_base(folder)

    def load(self, folder: Path) -> None:
        if not self.adapters:
            self.load_base(folder)
        for name in set(self.adapters.values()):
            set_peft_model_state_dict(self.model, load_peft_weights(str(folder / name), device="cpu"), name)


class _Models(torch.nn.Module):
    """Several models where the trainer expects one. It optimises them all, and reads its facts from the first."""

    def __init__(self, models: Sequence[Any]) -> None:
        super().__init__()
        self.members = torch.nn.ModuleList(models)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            first = getattr(self.members[0], name)
        if name.endswith(("_checkpointing_enable", "_checkpointing_disable")):
            return lambda *args, **kwargs: [getattr(model, name)(*args, **kwargs) for model in self.members]
        return first


class SeparateWeights:
    """A whole model a role, each saved in a subfolder of that name."""

    def __init__(self, by_role: Mapping[str, Weights]) -> None:
        self._by_role = by_role
        self.adapters: dict[str, str] = {}
        self.model = _Models([weights.model for weights in by_role.values()])
        self.trained = [parameter for weights in by_role.values() for parameter in weights.trained]

    def of(self, role: str) -> Weights:
        return self._by_role[role]

    def save(self, folder: Path) -> None:
        for role, weights in self._by_role.items():
            weights.save(folder / role)

    def load(self, folder: Path) -> None:
        for role, weights in self._by_role.items():
            weights.load(folder / role)


def _freeze_all_but_last_layers(base: Base, share: float) -> None:
    """The backward pass then stops at the first layer that learns."""
    if not base.layers:
        raise UsageError(f"cannot find the layers of a {type(base.model).__name__}; leave out trained_depth")
    count = max(1, round(share * len(base.layers)))
    learning = {parameter for layer in base.layers[-count:] for parameter in layer.parameters()}
    for parameter in base.model.parameters():
        if parameter not in learning:
            parameter.requires_grad_(False)


def make_weights(bases: Sequence[Base], start: Part, peft_config: Any, dtype: torch.dtype) -> Weights | SeparateWeights:
    """The weights of `bases`, shared among the roles as the plan's `start` says, computing in `dtype`."""
    if start.trained_depth < 1:
        if peft_config is not None or start.weights == "lora":
            raise UsageError("trained_depth is not for adapters; name their layers in a peft_config")
        for base in bases:
            _freeze_all_but_last_layers(base, start.trained_depth)
    if start.weights == "separate":
        if peft_config is not None:
            raise UsageError("a peft_config goes with weights=lora or weights=shared, not with separate models")
        models = {role: model for base in bases for role, model in base.copies().items()}
        return SeparateWeights({role: Weights(model, [role], None, False, dtype) for role, model in models.items()})
    if len(bases) > 1:
        raise UsageError(f"roles with different models need weights=separate, not {start.weights}")
    if peft_config is None and start.weights == "lora":
        rank = start.lora_rank
        peft_config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(start.seed)
        return Weights(bases[0].model, bases[0].roles, peft_config, start.weights == "lora", dtype)
