"""Guessed tokens save passes, and change no reply."""

from random import Random

import pytest
import torch

from marl_agents import Sampling
from marl_agents.local import decoding
from marl_agents.local.drafts import Draft
from marl_agents.local.guessing import Guesser
from marl_agents.local.scoring import Text
from support import count_tokens, plain_logprobs, small_model

STOP = 3


def draft(prompt, tokens=()):
    return Draft(tuple(prompt), 99, Random(0), list(tokens))


@pytest.mark.parametrize(
    ("prompt", "tokens", "most", "expected"),
    [
        ([10, 11, 12, 13, 14, 15, 16, 17], [10, 11, 12, 13], 9, [14, 15, 16]),
        ([10, 11, 12, 13, 14, 15, 16, 17], [10, 11, 12, 13], 2, [14, 15]),
        ([10, 11, 12, 13, 14], [11], 9, [12]),
        ([10, 11, 12, 13, 14], [15], 9, []),
        ([10, 11, 12, 20, 21, 11, 12, 30, 31], [10, 11, 12], 9, [20, 21]),
        ([10, 11, 12, 13, 14, STOP, 15], [10, 11, 12, 13], 9, [14]),
        ([0xD800, 262_143, 0, 7], [0xD800, 262_143], 9, [0]),
    ],
    ids=["copied", "capped", "one token", "no match", "the longest match", "up to a stop", "any id"],
)
def test_a_guess_is_what_followed_the_same_tokens_before(prompt, tokens, most, expected):
    assert Guesser([draft(prompt, tokens)], {STOP}).guess(0, most) == expected


def test_a_draft_follows_a_neighbour_that_is_ahead():
    ahead, behind = draft([9], [10, 11, 12]), draft([9], [20, 10, 11, 12])
    guesser = Guesser([ahead, behind], {STOP})
    assert guesser.guess(1, 9) == []
    ahead.tokens += [13, 14, 15]
    assert guesser.guess(1, 9) == [13, 14] and guesser.guess(0, 9) == []


@pytest.mark.parametrize(("pass_tokens", "expected"), [(2048, [7]), (6, [6, 1])], ids=["whole", "cut at the guess"])
def test_the_prompts_own_pass_confirms_a_guess(tokenizer, monkeypatch, pass_tokens, expected):
    monkeypatch.setattr(decoding, "_PREFILL_TOKENS", pass_tokens)
    model = small_model(tokenizer)
    model.lm_head = torch.nn.Linear(32, model.config.vocab_size)
    model.lm_head.bias.data[5] += 6
    passes, reply = count_tokens(model), Draft((7, 8, 5, 9, 7, 8), 2, Random(0))
    with torch.no_grad():
        decoding.Decoder(model, Sampling(temperature=0), {STOP}).complete([reply])
    assert reply.tokens == [5, 5] and passes == expected
    assert reply.logprobs == pytest.approx(plain_logprobs(model, Text(reply.prompt, (5, 5))).tolist(), abs=1e-4)


def play(model, temperature, seed):
    """Two turns of replies of uneven limits. The second's prompts run through the first's right and wrong guesses."""
    rng, decoder, played = Random(seed), decoding.Decoder(model, Sampling(temperature=temperature), {STOP}), []
    prompts = [tuple(rng.choices(range(4), k=rng.randrange(1, 30))) for _ in range(2)] * 2
    for _ in range(2):
        drafts = [Draft(prompt, rng.randrange(1, 40), Random(rng.random())) for prompt in prompts]
        with torch.no_grad():
            decoder.complete(drafts)
        played += drafts
        prompts = [each.ids[: rng.randrange(len(each.prompt), len(each.ids) + 1)] for each in drafts]
    return played


@pytest.mark.parametrize("cache_bytes", [2**30, 25_000], ids=["roomy", "tight"])
@pytest.mark.parametrize("temperature", [0, 1.0])
def test_replies_are_those_drawn_without_guesses_in_fewer_passes(temperature, cache_bytes, tokenizer, monkeypatch):
    model = small_model(tokenizer)
    model.lm_head = torch.nn.Linear(32, model.config.vocab_size)
    model.lm_head.bias.data[:3] += 12  # with three likely tokens, guesses are often right and often wrong
    model.lm_head.bias.data[STOP] += 9
    monkeypatch.setattr(decoding, "_CACHE_BYTES", cache_bytes)
    passes = count_tokens(model)
    guessing = [each for seed in range(3) for each in play(model, temperature, seed)]
    with_guesses = len(passes)
    monkeypatch.setattr(decoding, "_GUESSING_TOKENS", 0)
    plain = [each for seed in range(3) for each in play(model, temperature, seed)]
    assert with_guesses < len(passes) - with_guesses
    assert [each.tokens for each in guessing] == [each.tokens for each in plain]
    for each in guessing:
        expected = plain_logprobs(model, Text(each.prompt, tuple(each.tokens)))
        assert each.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
