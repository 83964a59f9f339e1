"""The models that are timed: published ones, or random weights in a known shape, which need no hub."""

from functools import cache
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from workloads import WORKLOADS

import marl_envs
from marl_agents.local.models import best_device

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FIELDS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "vocab_size",
)  # fmt: skip
SHAPES = {
    "tiny": (16, 32, 2, 2, 1, 2048),
    "qwen2.5-0.5b": (896, 4864, 24, 14, 2, 151936),
    "qwen2.5-3b": (2048, 11008, 36, 16, 2, 151936),
}
_START, _END, _PAD = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@cache
def load_tokenizer(name: str) -> Any:
    """For a shape, one fitted to the workloads' own text."""
    if name not in SHAPES:
        return AutoTokenizer.from_pretrained(name)
    texts = []
    for workload in WORKLOADS.values():
        env = marl_envs.make(workload.env_id, level=workload.level, solo=True)
        for position in range(8):
            env.reset(seed=0, options={"task": position})
            while env.result is None:
                env.step(env.scripted_action("expert"))
            texts += [message["content"] for message in env.view(env.possible_agents[0])]
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, SHAPES["tiny"][-1], show_progress=False, special_tokens=[_PAD, _START, _END])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_END, pad_token=_PAD, chat_template=_TEMPLATE)


def load_model(name: str, tokenizer: Any, layers: int | None) -> Any:
    """The same float32 weights on every call. With `layers`, only the first so many."""
    fewer = {"num_hidden_layers": layers} if layers else {}
    if name not in SHAPES:
        return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **fewer).to(best_device())
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    shape = dict(zip(_FIELDS, SHAPES[name], strict=True)) | fewer
    torch.manual_seed(0)
    with best_device():
        return AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen2", tie_word_embeddings=True, **ids, **shape))
