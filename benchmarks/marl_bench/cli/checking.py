"""`marl check`. It imports torch only when it runs."""

import json
from typing import Annotated, Any

from typer import Option

from marl_bench.cli.display import show_text
from marl_envs.errors import require

# Just large enough for every path to apply to it.
_RANDOM_SHAPE = {
    "vocab_size": 2048, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4,
    "num_attention_heads": 8, "num_key_value_heads": 4, "initializer_range": 0.04,
}  # fmt: skip


def check(
    model: Annotated[
        str | None, Option(help="A model's id or folder, or a run folder. By default, a small random model.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Try each fast path on this machine, against the model's plain forward pass."""
    require("torch", "train", "marl check")
    import torch

    from marl_agents.local.checks import check_fast_paths
    from marl_agents.local.models import best_device, best_dtype, cast_weights

    device = best_device()
    dtype, loaded = best_dtype(device), _load(model)
    if dtype == torch.float32:
        cast_weights(loaded, dtype)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        findings = check_fast_paths(loaded.to(device))
    if as_json:
        print(json.dumps({"device": str(device), "paths": [finding._asdict() for finding in findings]}))
        return
    show_text(f"On {device}, in {str(dtype).removeprefix('torch.')}:")
    for finding in findings:
        state = "agrees, and is used" if finding.used else f"is not used: it {finding.note}"
        show_text(f"  {finding.name} {state}")


def _load(name: str | None) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    from marl_agents.local.models import load_model
    from marl_agents.teams import find_team

    if name in (None, "nano"):
        set_seed(0)
        return LlamaForCausalLM(LlamaConfig(**_RANDOM_SHAPE))
    team = find_team(name)
    sources = [team.locate(member.model) for member in team.members.values() if member.model] if team else []
    return load_model(sources[0] if sources else name)[0]
