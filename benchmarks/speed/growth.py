"""How time and memory grow with ten times the episodes, or the turns: python benchmarks/speed/growth.py

One group of a model in nano's shape, in float32: a shared prompt, then turns of a reply and an observation each.
"""

import time
from random import Random
from typing import Any

import torch
from meter import free_memory
from resident import resident_sizes
from transformers import AutoConfig, AutoModelForCausalLM

from marl_agents import Sampling
from marl_agents.local.decoding import Decoder
from marl_agents.local.drafts import Draft
from marl_agents.local.scoring import Scorer, Text

PROMPT, MESSAGE, VOCABULARY, REPEATS = 300, 20, 256, 3


def step(model: Any, episodes: int, turns: int) -> tuple[float, float, float]:
    """The processor seconds of the rollout and of the update, and the megabytes that the update adds."""
    rng, decoder, played = Random(0), Decoder(model, Sampling(temperature=1.0), [-1]), []
    contexts = [tuple(rng.choices(range(VOCABULARY), k=PROMPT))] * episodes
    began = time.process_time()
    with torch.no_grad():
        for _ in range(turns):
            decoder.complete(drafts := [Draft(context, MESSAGE, rng) for context in contexts])
            played += [Text(draft.prompt, tuple(draft.tokens)) for draft in drafts]
            contexts = [(*d.prompt, *d.tokens, *rng.choices(range(VOCABULARY), k=MESSAGE)) for d in drafts]
    rollout = time.process_time() - began
    decoder.clear()
    free_memory()
    with resident_sizes(0.01) as sizes:
        began = time.process_time()
        for scored in Scorer(model).passes(played):
            scored.logprobs.sum().backward()
    return rollout, time.process_time() - began, (max(sizes) - sizes[0]) / 1e6


def attention_pairs(episodes: int, turns: int) -> int:
    """Each distinct token meets itself and its ancestors."""
    length = PROMPT + (2 * turns - 1) * MESSAGE
    return sum(range(1, PROMPT + 1)) + episodes * sum(range(PROMPT + 1, length + 1))


if __name__ == "__main__":
    torch.manual_seed(0)
    shape = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 4}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=VOCABULARY, **shape))
    print("| Episodes | Turns | Attention pairs (M) | Rollout (s) | Update (s) | Step (s) | Update's memory (MB) |")
    print("|---" * 7 + "|")
    for size in ((16, 3), (160, 3), (16, 30)):
        rollout, update, memory = min(step(model, *size) for _ in range(REPEATS))
        figures = f"{rollout:.3f} | {update:.3f} | {rollout + update:.3f} | {memory:.0f}"
        print(f"| {size[0]} | {size[1]} | {attention_pairs(*size) / 1e6:.2f} | {figures} |")
