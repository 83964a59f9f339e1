"""Separate weights, top-K updates and memory, in real runs."""

from dataclasses import replace
from itertools import islice, pairwise

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import marl_envs
from marl_agents import evaluate, load_policies, read_episodes
from marl_agents.memory import Entry, Memory, MemorySettings
from marl_trainers.algorithm import find_algorithm
from marl_trainers.models.nano import make_nano
from marl_trainers.models.teacher import demonstrations
from support import OWN_GAME, same_weights, small_model

REMEMBERING = {"memory": True, "memory_kwargs": {"capacity": 3, "decay": 0, "min_similarity": 0.4, "floor": 0}}


def of_role(trainer, role):
    named = trainer._roster.weights.of(role).model.named_parameters()
    return [value.detach().clone() for name, value in named if "lora_" not in name or f".{role}." in name]


@pytest.mark.parametrize("weights", ["separate", "lora"])
def test_a_role_outside_the_top_k_stays_bit_identical(build, weights):
    """Also when its optimiser has momentum from an earlier step, and with weight decay."""
    joyagents, seen = find_algorithm("joyagents", {"top_groups": 1}), []

    def watched(groups):
        chosen = joyagents.selection(groups)
        seen.append(({g.judged[0].role for g in chosen}, {role: of_role(trainer, role) for role in ("left", "right")}))
        return chosen

    settings = {"weights": weights, "weight_decay": 0.1, "per_device_train_batch_size": 4, "memory": False}
    trainer = build(replace(joyagents, selection=watched), max_steps=8, **settings)
    trainer.train()
    for (chosen, before), (_, after) in pairwise(seen):
        assert {role for role in before if not all(map(torch.equal, before[role], after[role]))} == chosen
    assert len({frozenset(chosen) for chosen, _ in seen[:-1]}) == 2


def test_roles_train_different_models_with_different_tokenizers(build, tokenizer, tmp_path):
    relay = marl_envs.make(OWN_GAME)
    other = make_nano(list(islice(demonstrations(relay, "noisy", relay.roles, 0), 64)), 0, None)[1]
    tokenizers = {"left": tokenizer, "right": other}
    models = {"left": small_model(tokenizer), "right": small_model(other, "qwen3", hidden_size=16)}
    trainer = build("joyagents", model=models, trainer={"processing_class": tokenizers}, output_dir=str(tmp_path / "a"))
    before = {role: of_role(trainer, role) for role in models}
    trainer.train()
    assert len(tokenizer) != len(other) and trainer.state.log_history[0]["log_ratio"] < 1e-5
    for role in models:
        saved = AutoModelForCausalLM.from_pretrained(tmp_path / "a" / "final" / role)
        assert len(AutoTokenizer.from_pretrained(tmp_path / "a" / "final" / role)) == len(tokenizers[role])
        assert all(map(torch.equal, saved.parameters(), of_role(trainer, role)))
        assert not all(map(torch.equal, saved.parameters(), before[role]))


@pytest.mark.parametrize("name", ["joyagents", "grpo"])
def test_memory_fills_prunes_rescores_and_resumes_exactly(build, tmp_path, name):
    def run(steps, folder, resume=False):
        trainer = build(name, max_steps=steps, output_dir=str(tmp_path / folder), **REMEMBERING)
        trainer.train(resume)
        return trainer

    whole, _, resumed = run(4, "whole"), run(2, "parts"), run(4, "parts", resume=True)
    logs = whole.state.log_history[:-1]
    assert max(row["left/memory/size"] for row in logs) == 3
    for change in ("stored", "pruned", "raised", "lowered"):
        assert sum(row[f"{role}/memory/{change}"] for row in logs for role in ("left", "right")) > 0
    for role in ("left", "right"):
        files = [(tmp_path / folder / "final/memory" / f"{role}.json").read_bytes() for folder in ("whole", "parts")]
        assert files[0] == files[1]
    assert same_weights(whole, resumed)
    assert any(turn.memory for episode in read_episodes(tmp_path / "whole/episodes.jsonl") for turn in episode.turns)

    env = whole._holdout.tests["test"]
    policies = load_policies(env, str(tmp_path / "whole"))
    turn = evaluate(env, policies, 2).episodes[0].turns[0]
    assert turn.memory and policies["left"].memory.entries == whole._roster.memories["left"].entries
    assert "[memory]" in policies["left"].policy.codec.tokenizer.decode(turn.prompt_ids)
    assert not {entry.task_id for entry in policies["left"].memory.entries} & {env.tasks[n].id for n in range(2)}


def test_memory_scores_by_hand():
    env = marl_envs.make(OWN_GAME, level=0)
    episodes = evaluate(env, load_policies(env, "noisy"), 40).episodes
    win, loss = (next(e for e in episodes if e.result.success == outcome) for outcome in (True, False))
    memory = Memory(MemorySettings(decay=0.5, floor=0.25))
    queries = [memory.query(episode.events, "guesser_0") for episode in (win, loss)]
    assert queries[0] != queries[1]
    helpful, harmful = Entry("a", queries[0], "", "x", 1, 0), Entry("b", f"{queries[1]} b c d", "", "y", 1, 0)
    memory.entries = [helpful, harmful, Entry("c", "unused", "", "", 1, 0), Entry("d", "faded", "", "", 0.4, 0)]
    assert memory.recall(queries[0], "other") == (helpful.note,) and memory.recall(queries[0], "a") == ()

    def shown(episode, entry):
        return replace(episode, turns=tuple(replace(turn, memory=(entry.note,)) for turn in episode.turns))

    memory.update([shown(win, helpful), shown(loss, harmful)], "guesser")
    # The mean return is 0.5, and the similarities are 1 and 1/2.
    assert {entry.task_id: entry.score for entry in memory.entries} == {"a": 1.5, "b": 0.75, "c": 0.5}
