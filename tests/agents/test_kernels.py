"""The kernels against the model's own forward pass, for each set of instructions that this processor has."""

import copy
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model

from kernel_support import decode, disturbed, forest
from marl_agents import rollout
from marl_agents.local import attention, blocks
from marl_agents.local.decoding import Decoder
from marl_agents.local.kernels import build
from marl_agents.local.kernels.training import CompiledAttention, attention_kernels
from marl_agents.local.scoring import Scorer, Text
from marl_agents.local.tree import TokenTree
from support import gradient, has_kernels, plain_logprobs, short_games, small_model, team

pytestmark = pytest.mark.skipif(not has_kernels(torch.float32), reason="the kernels cannot be built here")

# No size is a whole number of vectors, panels or pieces, and the groups of heads are 7, 1 and 3.
# One has more key heads than a thread takes at once.
SHAPES = {
    "llama": {"hidden_size": 42, "intermediate_size": 202, "num_attention_heads": 7, "num_key_value_heads": 1,
              "head_dim": 6, "attention_bias": True, "mlp_bias": True},
    "qwen2": {"hidden_size": 200, "intermediate_size": 34, "num_attention_heads": 2, "num_key_value_heads": 2,
              "head_dim": 100},
    "qwen3": {"hidden_size": 50, "intermediate_size": 66, "num_attention_heads": 15, "num_key_value_heads": 5,
              "head_dim": 24},
}  # fmt: skip


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(
    ("vectors", "dtype", "error"),
    [("AVX2", torch.float32, 1e-4), ("AVX512", torch.float32, 1e-4), ("AVX512", torch.bfloat16, 0.1)],
    ids=["avx2", "avx512", "bfloat16"],
)
@torch.no_grad()
def test_the_logits_are_the_model_s_with_any_number_of_threads(kind, vectors, dtype, error, tokenizer, monkeypatch):
    if not has_kernels(dtype) or not set(getattr(build, vectors)) <= set(build.instructions(dtype)):
        pytest.skip("this processor lacks the instructions")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    model, sequences = disturbed(tokenizer, kind, SHAPES[kind]), forest(len(tokenizer))
    plain = torch.stack([model(input_ids=torch.tensor([ids])).logits[0, -2:] for ids in sequences])
    assert plain.std() > 0.5
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        assert Decoder.takes_kernels(model)
        found = decode(model, sequences)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
        assert torch.equal(decode(model, sequences), found)
    assert (found - plain).abs().max() < error


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])
def test_the_gradient_is_the_model_s_with_any_number_of_threads(kind, vectors, tokenizer, monkeypatch):
    if not set(getattr(build, vectors)) <= set(build.instructions(torch.float32)):
        pytest.skip("this processor lacks the instructions")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    monkeypatch.setattr(attention, "_Blocks", None)
    model, texts = (
        disturbed(tokenizer, kind, SHAPES[kind]),
        [Text(ids[:-1], ids[-1:]) for ids in forest(len(tokenizer))],
    )
    sum(plain_logprobs(model, text).sum() for text in texts).backward()
    plain = gradient(model)
    for threads, budget in [(1, 1000), (3, 1000), (5, 32)]:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        for scored in Scorer(model, budget=budget).passes(texts):
            scored.logprobs.sum().backward()
        found = gradient(model)
        assert (found - plain).norm() < 1e-5 * plain.norm()


def test_scores_in_the_thousands_keep_their_gradient():
    """Qwen2.5's key biases give such scores."""
    torch.manual_seed(0)
    tree, (queries, keys, values, by_output) = TokenTree(), torch.randn(4, 150, 1, 2)
    queries[..., 0] = keys[..., 0] = 64
    inputs = [each.requires_grad_() for each in (queries, keys, values)]
    found = CompiledAttention(blocks.lay_out([tree.add(tuple(range(150)))], 0), 1, 1, 2)(*inputs)
    by_head = (each.double().transpose(0, 1) for each in inputs)
    exact = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True, scale=1.0).transpose(0, 1)
    gradients = (torch.cat(torch.autograd.grad((output * by_output).sum(), inputs)) for output in (found, exact))
    assert torch.allclose(found, exact.float(), atol=2e-3) and torch.allclose(*gradients, atol=0.05, rtol=2e-3)


def test_heads_of_another_shape_never_reach_the_kernel():
    compiled = CompiledAttention(blocks.lay_out([TokenTree().add((5, 6, 7))], 0), 1, 1, 2)
    for keys in (torch.zeros(2, 1, 2), torch.zeros(3, 1, 1)):
        with pytest.raises(AssertionError):
            compiled(torch.zeros(3, 1, 2), keys, keys)


@torch.no_grad()
def test_large_scores_and_gates_do_not_overflow(tokenizer):
    model, sequences = disturbed(tokenizer, "llama", SHAPES["llama"]), forest(len(tokenizer))
    for layer in model.get_decoder().layers:
        layer.self_attn.q_proj.weight *= 50
        layer.mlp.gate_proj.weight *= 200
    plain = torch.stack([model(input_ids=torch.tensor([ids])).logits[0, -2:] for ids in sequences])
    assert (decode(model, sequences) - plain).abs().max() < 0.02


def with_dora(model):
    return get_peft_model(model, LoraConfig(r=2, target_modules=["v_proj"], use_dora=True))


def with_a_pruned_layer(model):
    mlp = model.get_decoder().layers[1].mlp
    mlp.gate_proj, mlp.up_proj, mlp.down_proj = torch.nn.Linear(32, 8), torch.nn.Linear(32, 8), torch.nn.Linear(8, 32)
    return model


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (with_dora, {}),
        (with_a_pruned_layer, {}),
        (copy.copy, {"hidden_act": "gelu"}),
        (copy.copy, {"intermediate_size": 63}),
    ],
)
def test_a_model_with_other_parts_decodes_in_torch(change, settings, tokenizer):
    model = change(small_model(tokenizer, **settings))
    assert Decoder.takes_kernels(small_model(tokenizer)) and not Decoder.takes_kernels(model)
    (turn,) = rollout(short_games([0]), team(model, tokenizer, temperature=1.0), moves=1)[0].turns
    assert turn.logprobs == pytest.approx(plain_logprobs(model, turn).tolist(), abs=1e-4)


@pytest.mark.parametrize(("compiler", "lines"), [("no-such-compiler", 0), ("cc --no-such-flag", 1)])
def test_play_goes_on_without_a_working_compiler(compiler, lines, tokenizer, monkeypatch, caplog):
    monkeypatch.setenv("CC", compiler)
    model = small_model(tokenizer)
    for turn in rollout(short_games([0]), team(model, tokenizer, temperature=1.0))[0].turns:
        assert turn.logprobs == pytest.approx(plain_logprobs(model, turn).tolist(), abs=1e-4)
    assert len(caplog.messages) == lines
    assert all("no-such-flag" in line and "\n" not in line for line in caplog.messages)


def test_a_library_is_built_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    compilations, run = [], build.subprocess.run
    monkeypatch.setenv("MARL_CACHE", str(tmp_path / "first"))
    monkeypatch.setattr(build, "_built", build._built.__wrapped__)  # as in a new process
    monkeypatch.setattr(build.subprocess, "run", lambda *given, **named: compilations.append(run(*given, **named)))
    assert attention_kernels(1, 1, 2).attend and attention_kernels(1, 1, 2).attend and len(compilations) == 1
    monkeypatch.setenv("MARL_CACHE", str(shutil.copytree(tmp_path / "first", tmp_path / "second")))
    (stored,) = (tmp_path / "second").rglob("*.so")
    stored.write_bytes(stored.read_bytes()[:5000])
    assert attention_kernels(1, 1, 2).attend and len(compilations) == 2
