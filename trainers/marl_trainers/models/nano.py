"""`nano`: a small Llama with a tokenizer fitted to one game, made on the spot."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from marl_agents import Episode

_END, _PAD = "<|end|>", "<|pad|>"
_CONTROL = (_PAD, _END, "<|system|>", "<|user|>", "<|assistant|>")
_TEMPLATE = (
    "{% for message in messages %}<|{{ message['role'] }}|>{{ message['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# Tags, labels, words and numbers may each become one token, and so may a run of JSON punctuation.
_PIECES = r" ?</?\w+>| ?\[\w+\]| ?\\?[^\W\d]\w*| ?\d{1,3}| ?[\"{}:,]+(?: [\"{]+)?| ?\S|\s"
_MAX_VOCABULARY = 2048


def _texts(episodes: Sequence[Episode]) -> Iterator[str]:
    for episode in episodes:
        for agent in episode.instructions:
            yield from (message["content"] for message in episode.env.view(agent))
        yield from (turn.text for turn in episode.turns)


def make_nano(episodes: Sequence[Episode], seed: int, context_length: int | None) -> tuple[Any, Any]:
    """An untrained model, and a byte-level BPE tokenizer fitted to these episodes."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(_PIECES), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    bpe.decoder = decoders.ByteLevel()
    fitting = trainers.BpeTrainer(
        vocab_size=_MAX_VOCABULARY,
        min_frequency=3,
        special_tokens=list(_CONTROL),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(_texts(episodes), fitting)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_END, pad_token=_PAD, chat_template=_TEMPLATE)
    if context_length is None:  # twice the teacher's need: any more only lets an untrained model ramble for longer
        chats = [episode.env.view(agent) for episode in episodes for agent in episode.instructions]
        longest = max(chats, key=lambda chat: sum(len(message["content"]) for message in chat))
        context_length = 2 * len(tokenizer.apply_chat_template(list(longest), return_dict=False))
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=256,
        num_hidden_layers=3,
        num_attention_heads=4,
        max_position_embeddings=context_length,
        initializer_range=0.05,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return LlamaForCausalLM(config), tokenizer
