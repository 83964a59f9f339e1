"""Products in 16-bit integers, against exact ones. Any x86 processor with AVX2 runs them here."""

from random import Random

import pytest
import torch
from peft import LoraConfig, get_peft_model

from kernel_support import decode, disturbed, forest
from marl_agents import Sampling
from marl_agents.local import checks, decoding, forward
from marl_agents.local.decoding import Decoder
from marl_agents.local.drafts import Draft
from marl_agents.local.kernels.products import IntegerProducts
from marl_agents.local.models import ModelShelf
from marl_agents.local.scoring import Scorer, Text
from marl_agents.local.switches import allow_integer_products, turned_off
from support import gradient, has_kernels, plain_logprobs, small_model

pytestmark = pytest.mark.skipif(not has_kernels(torch.float32), reason="the kernels cannot be built here")

# No size is a whole number of tiles or panels.
SHAPE = {"hidden_size": 130, "intermediate_size": 202, "num_attention_heads": 10, "num_key_value_heads": 5,
         "head_dim": 26}  # fmt: skip


@pytest.fixture(autouse=True)
def only_avx2(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


@pytest.fixture
def products(monkeypatch):
    """The shape of each product that is computed in integers: (rows, steps, columns)."""
    shapes, multiply = [], IntegerProducts.multiply

    def counted(self, left, right, out=None):
        shapes.append((*left.shape, right.shape[1]))
        return multiply(self, left, right, out)

    monkeypatch.setattr(IntegerProducts, "multiply", counted)
    return shapes


def wide_model(tokenizer, kind="llama"):
    model = disturbed(tokenizer, kind, SHAPE | {"attention_bias": True, "mlp_bias": True})
    allow_integer_products(model)
    return model


def texts_of(tokenizer):
    return [Text(ids[:-1], ids[-1:]) for ids in forest(len(tokenizer))]


def errors(left, right):
    """Of each entry of the product, as a share of the lengths of its row and its column."""
    found, left, right = IntegerProducts().multiply(left, right), left.double(), right.double()
    return (found - left @ right).abs() / (left.norm(dim=1, keepdim=True) * right.norm(dim=0))


@pytest.mark.parametrize("seed", range(12))
def test_factors_of_any_shape_layout_and_scale_give_one_product_with_any_number_of_threads(seed, monkeypatch):
    rng, generator = Random(seed), torch.Generator().manual_seed(seed)
    sizes = [rng.choice([1, 2, 5, 17, 96, 203]) for _ in range(3)]
    sizes[seed % 3] = rng.choice([769, 1537] if seed % 3 == 1 else [3073, 3200])  # more than is copied at once
    rows, steps, columns = sizes

    def lines(count):
        numbers = torch.randn(count, steps, generator=generator) * 10 ** (6 * torch.rand(count, 1, generator=generator))
        layouts = [
            numbers,
            numbers.T.contiguous().T,
            numbers.repeat_interleave(2, 1)[:, ::2],
            numbers[:1].expand(count, -1),
        ]
        return rng.choice(layouts)

    left, right = lines(rows), lines(columns).T * 1e-12
    assert errors(left, right).max() < 1e-4
    found = IntegerProducts().multiply(left, right)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(IntegerProducts().multiply(left, right), found)


@pytest.mark.parametrize("layout", [torch.clone, lambda lines: lines.T.contiguous().T], ids=["along", "across"])
def test_the_largest_sums_do_not_overflow_and_the_smallest_lines_do_no_harm(layout):
    one_entry = torch.eye(768)[3]
    lines = layout(torch.stack([torch.ones(768), -torch.ones(768), one_entry, -one_entry, 1e4 * one_entry + 1]))
    assert errors(lines, lines.T).max() < 1e-3
    small = layout(torch.tensor([[0.0], [1e-42], [1e-24], [1e-20]]) * torch.ones(768))
    assert IntegerProducts().multiply(small, torch.ones(768, 1)).abs().max() < 1e-16


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
@pytest.mark.parametrize("layout", [torch.clone, lambda lines: lines.T.contiguous().T], ids=["along", "across"])
def test_a_number_that_is_not_finite_spoils_its_row_and_no_other(fault, layout):
    left = layout(torch.ones(7, 40))
    left[2, 33] = fault
    finite = IntegerProducts().multiply(left, torch.ones(40, 9)).isfinite()
    assert not finite[2].any() and finite.sum() == 6 * 9


@pytest.mark.parametrize("variant", ["llama", "qwen2", "qwen3", "adapters", "recomputed"])
def test_the_gradient_is_closer_to_the_model_s_than_in_bfloat16(variant, tokenizer, products):
    model, texts = wide_model(tokenizer, variant if variant.startswith("qwen") else "llama"), texts_of(tokenizer)
    if variant == "adapters":
        model = get_peft_model(model, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
    if variant == "recomputed":
        model.train().activation_checkpointing_enable()
    sum(plain_logprobs(model, text).sum() for text in texts).backward()
    plain = gradient(model)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(plain_logprobs(model, text).sum() for text in texts)
    loss.backward()
    error_in_bfloat16 = (gradient(model) - plain).norm()
    for budget in (1000, 100):
        products.clear()
        for scored in Scorer(model, budget=budget).passes(texts):
            scored.logprobs.sum().backward()
        assert products and (gradient(model) - plain).norm() < min(0.01 * plain.norm(), error_in_bfloat16 / 4)


def test_the_backward_pass_repeats_no_product_and_computes_none_for_frozen_weights(tokenizer, products):
    model, texts = wide_model(tokenizer), texts_of(tokenizer)
    (scored,) = Scorer(model).passes(texts)
    layers = len(products)
    scored.logprobs.sum().backward()
    assert layers == 2 * 7 + 1 and len(products) == 3 * layers
    products.clear()
    model.requires_grad_(False).get_input_embeddings().requires_grad_(True)
    (scored,) = Scorer(model).passes(texts)
    scored.logprobs.sum().backward()
    assert len(products) == 2 * layers


@pytest.mark.parametrize("kind", ["llama", "qwen3"])
@torch.no_grad()
def test_the_decoder_s_copy_is_half_the_size_and_gives_the_model_s_logits(kind, tokenizer, monkeypatch):
    model, sequences = wide_model(tokenizer, kind), forest(len(tokenizer))
    plain = torch.stack([model(input_ids=torch.tensor([ids])).logits[0, -2:] for ids in sequences])
    assert plain.std() > 0.5 and Decoder.packed_bytes(model) == 2 * model.num_parameters()
    found = decode(model, sequences)
    assert 1e-4 < (found - plain).abs().max() < 1e-2
    for count in range(1, 7):  # each height of a tile
        assert (decode(model, sequences[:count]) - plain[:count]).abs().max() < 1e-2
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(decode(model, sequences), found)


@torch.no_grad()
def test_a_model_too_large_to_copy_takes_only_its_prompts_in_integers(tokenizer, products, monkeypatch):
    model, draft = wide_model(tokenizer), Draft(max(forest(len(tokenizer)), key=len), 4, Random(0))
    monkeypatch.setattr(decoding, "_CACHE_BYTES", 3 * model.num_parameters())
    assert Decoder.packed_bytes(model) == 0
    Decoder(model, Sampling(temperature=1.0), stop_ids=()).complete([draft])
    plain = plain_logprobs(model, Text(draft.prompt, tuple(draft.tokens)))
    assert len(products) == 2 * 7 + 1 and draft.logprobs == pytest.approx(plain.tolist(), abs=1e-2)


def test_they_serve_a_model_that_we_load_but_not_one_in_the_user_s_own_precision(tokenizer, tmp_path, monkeypatch):
    own = small_model(tokenizer, **SHAPE)
    own.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded = ModelShelf().policy(str(tmp_path), None, Sampling()).model
    assert forward.takes_integers(loaded) and not forward.takes_integers(own)
    with torch.autocast("cpu", torch.bfloat16):
        assert not forward.takes_integers(loaded)
    allow_integer_products(narrow := small_model(tokenizer))
    assert not forward.takes_integers(narrow)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not forward.takes_integers(loaded) and Decoder.packed_bytes(loaded) == 4 * loaded.num_parameters()


def test_the_check_keeps_them_until_they_are_broken_and_scoring_then_goes_on(tokenizer, monkeypatch):
    model, texts, multiply = wide_model(tokenizer), texts_of(tokenizer), IntegerProducts.multiply
    assert checks.check_fast_paths(model)[-1] == ("integer_products", True, True, "")
    monkeypatch.setattr(IntegerProducts, "multiply", lambda self, left, *rest: multiply(self, left.flip(1), *rest))
    assert "differs" in checks.check_fast_paths(model)[-1].note and turned_off(model) == {"integer_products"}
    for text, scored in zip(texts, Scorer(model).logprobs(texts), strict=True):
        assert scored.tolist() == pytest.approx(plain_logprobs(model, text).tolist(), abs=1e-4)
