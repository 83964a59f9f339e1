"""Each fast path is broken on purpose. The check must name it alone, and play and scoring must go on without it."""

import json

import pytest
import torch

from marl_agents import rollout
from marl_agents.local import attention, checks, forward, graphs, packed, stores
from marl_agents.local.kernels import model as compiled
from marl_agents.local.kernels import training
from marl_agents.local.scoring import Scorer
from marl_agents.local.switches import turned_off
from marl_bench.cli.checking import check
from support import has_kernels, plain_logprobs, short_games, small_model, team

needs_kernels = pytest.mark.skipif(not has_kernels(torch.float32), reason="the kernels cannot be built here")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def fail(*_, **__):
    raise RuntimeError("no kernel image\nand a long trace")


def ignore_the_mask(patch):
    weigh = attention._weigh
    patch.setattr(attention, "_weigh", lambda rows, mask, *rest: weigh(rows, torch.zeros_like(mask), *rest))


def lose_the_totals_of_the_softmax(patch):
    call = training.call

    def forgetful(function, *arguments):
        call(function, *arguments)
        if function.__name__ == "attend":
            arguments[4].zero_()

    patch.setattr(training, "call", forgetful)


def lose_the_trunks_gradient(patch):
    patch.setattr(stores.Trunk, "backward", lambda self: None)


def fail_to_compile(patch):
    patch.setattr(forward, "takes_flex", lambda model: "flex_attention" not in turned_off(model))
    patch.setattr(forward, "_block_mask", fail)


def cache_at_the_wrong_nodes(patch):
    extend = stores.Cache.extend
    patch.setattr(stores.Cache, "extend", lambda self, layer, nodes, new: extend(self, layer, nodes.flip(0), new))


def pack_into_nan(patch):
    patch.setattr(packed, "merged_weight", lambda linear: linear.weight * torch.nan)


def see_only_the_first_key(patch):
    list_keys = compiled.list_keys

    def blinded(*arguments):
        lists = list_keys(*arguments)
        lists.keys[lists.keys[:, 0] > 0, 1] = 0
        return lists

    patch.setattr(compiled, "list_keys", blinded)


def replay_a_stale_output(patch):
    patch.setenv("CC", "no-such-compiler")
    patch.setattr(forward, "takes_graphs", lambda model: "cuda_graphs" not in turned_off(model))
    patch.setattr(graphs, "_capture", lambda step, pool: step().clone)


@pytest.mark.parametrize(
    ("breakage", "path", "cause"),
    [
        (ignore_the_mask, "prefix_trees", "differs"),
        (lose_the_trunks_gradient, "prefix_trees", "differs"),
        (fail_to_compile, "flex_attention", "failed with RuntimeError: no kernel image"),
        pytest.param(lose_the_totals_of_the_softmax, "cpu_attention", "differs", marks=needs_kernels),
        (cache_at_the_wrong_nodes, "tree_decoding", "differs"),
        (pack_into_nan, "packed_weights", "it "),
        pytest.param(see_only_the_first_key, "cpu_decoder", "differs", marks=needs_kernels),
        (replay_a_stale_output, "cuda_graphs", "differs"),
    ],
)
def test_a_broken_path_is_turned_off_in_one_line_and_play_goes_on(
    breakage, path, cause, tokenizer, monkeypatch, caplog
):
    breakage(monkeypatch)
    monkeypatch.setattr(checks, "needs_check", lambda device: True)
    policies = team(model := small_model(tokenizer), tokenizer, temperature=1.0)
    checks.check_on_accelerator(model)
    (line,) = caplog.messages
    assert line.startswith(f"{path} is turned off") and cause in line and "\n" not in line
    assert turned_off(model) == {path}
    turns = [turn for episode in rollout(short_games([0, 0]), policies) for turn in episode.turns]
    for turn, scored in zip(turns, Scorer(model).logprobs(turns), strict=True):
        plain = pytest.approx(plain_logprobs(model, turn).tolist(), abs=1e-4)
        assert turn.logprobs == plain and scored.tolist() == plain


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gpt2"])
def test_sound_paths_stay_on_and_the_model_is_left_as_it_was(kind, dtype, tokenizer):
    model, random_state = small_model(tokenizer, kind).train(), torch.get_rng_state()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        used = [finding.name for finding in checks.check_fast_paths(model) if finding.used]
    expected = ["prefix_trees"] + ["cpu_attention"] * (has_kernels(dtype) and dtype == torch.float32)
    expected += ["tree_decoding", "packed_weights"] + ["cpu_decoder"] * has_kernels(dtype)
    assert used == ([] if kind == "gpt2" else expected) and not turned_off(model)
    assert model.training and all(
        parameter.requires_grad and parameter.grad is None for parameter in model.parameters()
    )
    assert torch.equal(random_state, torch.get_rng_state())


def test_the_command_reports_every_path(capsys):
    check(as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["device"] and len(report["paths"]) == 8
    assert report["paths"][0] == {"name": "prefix_trees", "agrees": True, "used": True, "note": ""}
    assert all(path["used"] == bool(path["agrees"]) for path in report["paths"])


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
def test_every_real_kernel_agrees(kind, tokenizer):
    model = small_model(tokenizer, kind, hidden_size=128, head_dim=32, initializer_range=0.08).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        findings = checks.check_fast_paths(model)
    unused = [finding.name for finding in findings if not finding.used]
    assert unused == ["cpu_attention", "cpu_decoder", "integer_products"]
