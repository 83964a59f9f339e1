"""Trying each fast path on a model, against the model's own forward pass."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, NamedTuple

import torch

from marl_agents.local import forward, layers
from marl_agents.local.decoding import Decoder
from marl_agents.local.drafts import Draft
from marl_agents.local.scoring import Scorer, Text
from marl_agents.local.switches import FastPath, turned_off
from marl_agents.policy import Sampling

logger = logging.getLogger("marl_agents")
_PROMPT_TOKENS, _REPLY_TOKENS = 48, 6
_BUDGETS = (32, 2048)  # under the first, the shared prompt gets a pass of its own
# Errors are shares: of the spread of the log-probabilities, and of the gradient's length. A wrong mask gives about 1.
_TOLERANCE_32_BIT, _TOLERANCE_16_BIT = 0.02, 0.2


class Finding(NamedTuple):
    name: FastPath
    agrees: bool | None
    """`None` if the path does not apply to this model on this device."""
    used: bool
    note: str


def check_fast_paths(model: Any) -> list[Finding]:
    """Try each fast path on `model`, in the present autocast, and turn off those that fail. Returns what was found."""
    off, findings = turned_off(model), []
    trials = _trials(model)
    # Each is tried with the later ones off, so that a fault is put down to the path that has it.
    off.update(trials)
    for name, (applies, trial) in trials.items():
        off.discard(name)
        if not applies():
            findings.append(Finding(name, None, False, "does not apply here"))
            continue
        fault = _fault(model, trial)
        if fault:
            off.add(name)
        findings.append(Finding(name, not fault, not fault, fault))
    return findings


def check_on_accelerator(model: Any) -> None:
    """Check a `model` before its first use off the CPU, and log one line for each path that is turned off."""
    if needs_check(model.device):
        for finding in check_fast_paths(model):
            if finding.agrees is False:
                logger.warning("%s is turned off, which is slower: it %s", finding.name, finding.note)


def needs_check(device: torch.device) -> bool:
    """The project's own tests cover the CPU. Elsewhere, kernels differ with the device and its drivers."""
    return device.type != "cpu"


def _trials(model: Any) -> dict[FastPath, tuple[Callable[[], bool], Callable[[Any], float]]]:
    """For each path: whether it would be taken, given those that are off by then, and the trial that takes it."""
    return {
        "prefix_trees": (lambda: layers.serves(model), _scoring_error),
        "flex_attention": (lambda: layers.serves(model) and forward.takes_flex(model), _scoring_error),
        "cpu_attention": (lambda: layers.serves(model) and forward.takes_compiled_attention(model), _scoring_error),
        "tree_decoding": (lambda: Decoder.takes_trees(model), _decoding_error),
        "packed_weights": (lambda: Decoder.packed_bytes(model) > 0, _decoding_error),
        "cpu_decoder": (lambda: Decoder.takes_kernels(model), _decoding_error),
        "cuda_graphs": (lambda: Decoder.takes_trees(model) and forward.takes_graphs(model), _decoding_error),
        "integer_products": (lambda: layers.serves(model) and forward.takes_integers(model), _error_of_both),
    }


def _fault(model: Any, trial: Callable[[Any], float]) -> str:
    """What is wrong with the path that `trial` takes, or nothing."""
    in_32_bits = forward.compute_dtype(model) == torch.float32 and not forward.takes_integers(model)
    tolerance = _TOLERANCE_32_BIT if in_32_bits else _TOLERANCE_16_BIT
    training = model.training
    try:
        model.eval()
        error = trial(model)
    except Exception as failure:  # a compiler, a driver or a kernel may raise anything
        first_line = str(failure).strip().partition("\n")[0]
        return f"failed with {type(failure).__name__}: {first_line[:200]}"
    finally:
        model.train(training)
    return "" if error <= tolerance else f"differs from the plain forward pass by {error:.0%}"


def _texts(model: Any) -> list[Text]:
    """Three branches of one prompt, of uneven lengths, in random tokens."""
    rng, config = Random(0), model.config.get_text_config()

    def tokens(count: int) -> tuple[int, ...]:
        return tuple(rng.choices(range(config.vocab_size), k=count))

    prompt = tokens(_PROMPT_TOKENS)
    return [Text(prompt + tokens(length), tokens(_REPLY_TOKENS)) for length in (20, 24, 30)]


def _plain_logprobs(model: Any, text: Text) -> torch.Tensor:
    """(reply tokens,)."""
    ids = torch.tensor(text.prompt_ids + text.token_ids, device=model.device)
    start = len(text.prompt_ids)
    logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0, start - 1 :]
    return logits.float().log_softmax(-1).gather(1, ids[start:, None])[:, 0]


def _logprob_error(found: Iterable[torch.Tensor], plain: Sequence[torch.Tensor]) -> float:
    wanted = torch.cat(list(plain)).detach().cpu()
    gaps = torch.cat(list(found)).detach().cpu() - wanted
    return _share(gaps, wanted - wanted.mean())


def _share(gaps: torch.Tensor, scale: torch.Tensor) -> float:
    return (gaps.float().norm() / scale.float().norm().clamp(min=1e-2)).nan_to_num(torch.inf).item()


def _scoring_error(model: Any) -> float:
    texts, errors = _texts(model), []
    with _one_gradient(model) as parameter:
        plain = [_plain_logprobs(model, text) for text in texts]
        (plain_gradient,) = torch.autograd.grad(torch.cat(plain).sum(), parameter)
        for budget in _BUDGETS:
            parameter.grad = None
            found, wanted = [], []
            for scored in Scorer(model, budget=budget).passes(texts):
                scored.logprobs.sum().backward()
                found.append(scored.logprobs)
                wanted += [plain[index] for index in scored.indices]
            errors += [_logprob_error(found, wanted), _share(parameter.grad - plain_gradient, plain_gradient)]
    return max(errors)


@contextmanager
def _one_gradient(model: Any) -> Iterator[Any]:
    """Leave a gradient only on the first layer's norm. It is small, and its gradient passes through every layer."""
    parameters = list(model.parameters())
    chosen = next(parameter for name, parameter in model.named_parameters() if name.endswith("layernorm.weight"))
    flags, gradient = [parameter.requires_grad for parameter in parameters], chosen.grad
    try:
        for parameter in parameters:
            parameter.requires_grad_(parameter is chosen)
        with torch.enable_grad():
            yield chosen
    finally:
        chosen.grad = gradient
        for parameter, flag in zip(parameters, flags, strict=True):
            parameter.requires_grad_(flag)


@torch.no_grad()
def _decoding_error(model: Any) -> float:
    drafts = [Draft(text.prompt_ids, _REPLY_TOKENS, Random(seed)) for seed, text in enumerate(_texts(model))]
    Decoder(model, Sampling(temperature=1.0), stop_ids=()).complete(drafts)
    plain = [_plain_logprobs(model, Text(draft.prompt, tuple(draft.tokens))) for draft in drafts]
    return _logprob_error((torch.tensor(draft.logprobs) for draft in drafts), plain)


def _error_of_both(model: Any) -> float:
    return max(_scoring_error(model), _decoding_error(model))
