import copy
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from marl_agents import Sampling, rollout
from marl_agents.local import attention, forward, layers, scoring
from marl_agents.local.decoding import Decoder
from marl_agents.local.drafts import Draft
from marl_agents.local.scoring import Scorer, Text
from marl_agents.local.tree import TokenTree
from support import REWRITING, count_tokens, gradient, plain_logprobs, short_games, small_model, team

KINDS = ["llama", "qwen2", "qwen3"]
ids = st.lists(st.integers(5, 7), min_size=1, max_size=40).map(tuple)


def assert_packed_equals_padded(model, turns, budget):
    for indices, logprobs, _ in Scorer(model, 0.7, budget).passes(turns):
        (logprobs @ torch.cat([torch.full((len(turns[i].token_ids),), i + 1.0) for i in indices])).backward()
    packed = gradient(model)
    rows = [torch.tensor(turn.prompt_ids + turn.token_ids) for turn in turns]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    logprobs = (model(input_ids=padded).logits[:, :-1] / 0.7).log_softmax(-1).gather(2, padded[:, 1:, None])
    sum((i + 1) * logprobs[i, len(t.prompt_ids) - 1 : len(rows[i]) - 1].sum() for i, t in enumerate(turns)).backward()
    expected = gradient(model)
    assert (packed - expected).norm() <= 1e-5 * expected.norm()


def group(prompt, episodes, turns, size=10):
    """Episodes that share a prompt and nothing else. Each turn is told `size` tokens and says as many."""
    rng, texts = Random(0), []
    shared = tuple(rng.choices(range(5, 200), k=prompt))
    for episode in range(episodes):
        context = (*shared, 5 + episode)
        for _ in range(turns):
            told, said = (tuple(rng.choices(range(5, 200), k=size)) for _ in range(2))
            texts.append(Text(context + told, said))
            context += told + said
    return texts


def distinct(turns):
    """The number of distinct tokens, and of the pairs of a token and an ancestor, which attention cannot avoid."""
    tree = TokenTree()
    runs = [tree.add(turn.prompt_ids + turn.token_ids[:-1]) for turn in turns]
    return len(tree), sum(sum(range(run.start + 1, run.stop + 1)) for run in runs)


@settings(max_examples=15)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
@given(
    opening=ids,
    stems=st.lists(ids, min_size=1, max_size=3),
    replies=st.lists(ids, min_size=1, max_size=8),
    budget=st.integers(1, 200),
    chunk=st.sampled_from([7, 1000]),
)
def test_random_trees_give_the_gradient_of_padded_rows(
    kind, compiler, tokenizer, opening, stems, replies, budget, chunk
):
    turns, stems = [], [opening + stem for stem in stems]
    for index, reply in enumerate(replies):  # each reply may become the history of a later turn
        turns.append(Text(stems[index * 2 % len(stems)], reply))
        stems = [*stems, turns[-1].prompt_ids + reply]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", compiler)
        patch.setattr(scoring, "_LOGITS_AT_ONCE", chunk * len(tokenizer))
        assert_packed_equals_padded(small_model(tokenizer, kind), turns, budget)


@pytest.mark.parametrize("kind", KINDS)
def test_so_do_turns_under_a_template_that_drops_earlier_text(kind, tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = REWRITING
    model = small_model(tokenizer, kind)
    turns = [t for e in rollout(short_games([0, 0, 1]), team(model, tokenizer, temperature=1.0)) for t in e.turns]
    assert turns[2].prompt_ids[: len(turns[0].prompt_ids) + 6] != turns[0].prompt_ids + turns[0].token_ids
    assert_packed_equals_padded(model, turns, 200)


def test_entropies_and_gradients_do_not_depend_on_how_the_logits_are_cut(tokenizer, monkeypatch):
    monkeypatch.setattr(scoring, "_LOGITS_IN_CPU_CACHE", 3 * len(tokenizer))
    model, turns = small_model(tokenizer), [Text((5, 6), (7, 8, 9, 5)), Text((5, 6), (7, 9, 9, 6, 6))]
    assert_packed_equals_padded(model, turns, 100)
    ((_, _, entropies),) = Scorer(model, 0.7).passes(turns)
    logits = torch.cat([model(torch.tensor([t.prompt_ids + t.token_ids])).logits[0, 1:-1] for t in turns])
    assert torch.allclose(entropies, torch.distributions.Categorical(logits=logits / 0.7).entropy(), atol=1e-5)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.usefixtures("kernels_or_torch")
def test_a_prompt_over_the_budget_is_still_computed_once(tokenizer, recompute):
    model, turns = small_model(tokenizer).train(), group(300, 8, 2)
    if recompute:
        model.activation_checkpointing_enable({"use_reentrant": False})
    counts = count_tokens(model)
    assert_packed_equals_padded(model, turns, 100)
    trunk, *passes, _ = counts
    assert trunk == 300 and len(passes) == 4 and max(passes) <= 100 and trunk + sum(passes) == distinct(turns)[0]


def work_and_memory(model, turns, budget, monkeypatch):
    """Tokens computed, pairs that attention scored, and the most bytes held for a backward pass."""
    counts, pairs, weigh = count_tokens(model), [], attention._weigh
    monkeypatch.setattr(attention, "_weigh", lambda *given: pairs.append((out := weigh(*given))[2].numel()) or out)
    Scorer(model, budget=budget).logprobs(turns)
    work = sum(counts), sum(pairs) / 8  # two layers of four heads
    held, peak = {}, 0

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            held[id(self)] = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()

        def __del__(self):
            del held[id(self)]

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        for scored in Scorer(model, budget=budget).passes(turns):
            peak = max(peak, sum(dict(held.values()).values()))
            scored.logprobs.sum().backward()
    return *work, peak


@pytest.mark.parametrize(("episodes", "turns"), [(120, 2), (12, 20)], ids=["episodes", "turns"])
@pytest.mark.usefixtures("no_compiler")
def test_ten_times_the_size_costs_what_its_tokens_need_and_no_more_memory(tokenizer, monkeypatch, episodes, turns):
    overheads, peaks = [], []
    for texts in (group(150, 12, 2), group(150, episodes, turns)):
        with monkeypatch.context() as patch:
            tokens, pairs, peak = work_and_memory(small_model(tokenizer), texts, 512, patch)
        assert tokens == distinct(texts)[0]
        overheads.append(pairs / distinct(texts)[1])
        peaks.append(peak)
    assert 1 <= overheads[1] <= 1.05 * overheads[0] < 1.6
    assert peaks[1] <= 1.2 * peaks[0]


@pytest.mark.parametrize("adapters", [False, True])
def test_the_backward_pass_repeats_no_product_with_a_weight(tokenizer, adapters):
    model = small_model(tokenizer)
    if adapters:
        model = get_peft_model(model, LoraConfig(r=2, target_modules="all-linear"))
    ((_, logprobs, _),) = Scorer(model).passes(group(20, 2, 1))
    finished = []
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda module, *_: finished.append(module))
    logprobs.sum().backward()
    assert not finished


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("budget", [60, 1000], ids=["trunk", "one pass"])
def test_the_flex_attention_mask_gives_the_same_scores(tokenizer, monkeypatch, budget):
    """Forward only, and not compiled: that is all that FlexAttention does on a CPU."""
    model, turns = small_model(tokenizer), group(140, 3, 2)
    monkeypatch.setattr(forward, "takes_flex", lambda model: True)
    monkeypatch.setattr(attention, "_Blocks", None)
    for turn, logprobs in zip(turns, Scorer(model, budget=budget).logprobs(turns), strict=True):
        assert logprobs.tolist() == pytest.approx(plain_logprobs(model, turn).tolist(), abs=1e-4)


@pytest.mark.parametrize("budget", [60, 1000], ids=["trunk", "one pass"])
def test_bfloat16_scores_stay_close(tokenizer, budget):
    model, turns = small_model(tokenizer), group(141, 3, 2)
    scorer = Scorer(model, budget=budget, autocast=lambda: torch.autocast("cpu", torch.bfloat16))
    for turn, logprobs in zip(turns, scorer.logprobs(turns), strict=True):
        assert logprobs.tolist() == pytest.approx(plain_logprobs(model, turn).tolist(), abs=0.15)


@pytest.mark.parametrize("fused", [False, True], ids=["products", "fused"])
def test_large_attention_scores_keep_their_differences_in_bfloat16(fused):
    """Qwen2.5's key biases give scores in the thousands, where bfloat16 steps by 8."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 1, 64, 64).bfloat16()
    query[..., 0] = key[..., 0] = 128
    rows, mask = torch.arange(64)[None], torch.full((1, 1, 64, 64), -torch.inf).triu(1).bfloat16()
    buckets = attention.Buckets(1, rows[0], rows[0], [rows[0] if fused else rows], [mask], fused)
    plan = attention.Plan(*[rows[0]] * 4, None, buckets)
    output = attention.attend(plan, 0, *(each[0].transpose(0, 1) for each in (query / 8, key, value)))
    exact = torch.nn.functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), is_causal=True)
    assert (output - exact).abs().max() < 0.1


@pytest.mark.parametrize("most_fused", [0, 10**6], ids=["products", "fused"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)], ids=str)
@pytest.mark.usefixtures("no_compiler")
def test_either_attention_decodes_as_the_model_does(tokenizer, monkeypatch, most_fused, kind, dtype, error):
    monkeypatch.setattr(forward, "_FUSED_QUERIES", most_fused)
    monkeypatch.setattr(attention, "_Blocks" if most_fused else "_fused", None)
    monkeypatch.setitem(forward._BUCKET_VALUES, "cpu", 2**12)  # so that a pass has several buckets
    model, texts = small_model(tokenizer, kind), group(70, 5, 3) + group(9, 2, 1)
    drafts = [Draft(text.prompt_ids, 6, Random(seed)) for seed, text in enumerate(texts)]
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        Decoder(model, Sampling(temperature=1.0), ()).complete(drafts)
    for draft in drafts:
        expected = plain_logprobs(model, Text(draft.prompt, tuple(draft.tokens)))
        assert draft.logprobs == pytest.approx(expected.tolist(), abs=error)


def test_a_batch_walks_only_what_is_new_since_the_last_and_finds_the_same_paths(monkeypatch):
    rng, tree, plain, steps = Random(0), TokenTree(), TokenTree(), []
    monkeypatch.setattr(tree, "child", lambda *place: steps.append(place) or TokenTree.child(tree, *place))
    contexts = [(7,) * 20] * 6
    for _ in range(10):
        contexts = sorted((*rng.choice(contexts), *rng.choices(range(3), k=5)) for _ in contexts)  # some fork, some end
        for found, ids in zip(tree.add_batch(contexts), contexts, strict=True):
            path, start, stop = plain.add(ids)
            assert (found.path.tolist(), found.start, found.stop) == (path.tolist(), start, stop)
    assert len(steps) == len(tree)


def test_a_sliding_window_is_not_served_by_trees(tokenizer):
    windowed = small_model(tokenizer, "qwen2", use_sliding_window=True, sliding_window=4, max_window_layers=0)
    assert not layers.serves(windowed)
