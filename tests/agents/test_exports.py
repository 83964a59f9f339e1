import json

import pettingzoo
import pytest
import torch
from pettingzoo.utils import wrappers
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

import marl_envs
from marl_agents import (
    chat_dataset,
    evaluate,
    load_policies,
    read_episodes,
    task_dataset,
    trl_arguments,
    write_episodes,
)
from marl_envs import make
from marl_envs.data.tasks import SPLITS, TaskList
from support import finish, small_model

QUIET = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "logging_steps": 1}


def test_task_rows_reproduce_their_first_observation():
    env = make("doctor_patient-v0")
    rows = task_dataset(env, 5)
    for row in rows:
        env.reset(options={"task": row["task_id"]})
        assert row["prompt"] == list(env.last()[0]["messages"]) and row["answer"] == env.game_state.task.answer
    assert len(set(rows["task_id"])) == 5


def test_stored_episodes_become_chats_that_sft_trains_on(tmp_path, tokenizer):
    env = make("deep_research-v0", level=0)
    episodes = evaluate(env, load_policies(env, "expert"), 4).episodes
    write_episodes(tmp_path / "e.jsonl", episodes)
    chats = chat_dataset(read_episodes(tmp_path / "e.jsonl"))
    hops = sum(len(env.tasks.find(episode.task_id).supporting) for episode in episodes)
    assert (len(chats), len(chat_dataset(episodes, ["browser"]))) == (4 + hops, hops)
    assert chats[0]["messages"] == list(episodes[0].env.observe("lead_0")["messages"])
    args = SFTConfig(str(tmp_path), max_steps=3, learning_rate=0.01, per_device_train_batch_size=4, **QUIET)
    model = small_model(tokenizer, max_position_embeddings=2048)
    trainer = SFTTrainer(model, args, train_dataset=chats, processing_class=tokenizer)
    trainer.train()
    assert trainer.state.log_history[2]["loss"] < trainer.state.log_history[0]["loss"]


def test_no_held_out_task_reaches_the_supervised_export(tmp_path):
    env = make("math_hier-v0", level=0, solo=True)
    played = [evaluate(env.sibling(split=split), load_policies(env, "expert"), 1).episodes[0] for split in SPLITS]
    assert list(chat_dataset(played)["task_id"]) == [played[0].task_id]
    assert list(chat_dataset(played, splits=["test"])["task_id"]) == [played[2].task_id]
    with pytest.raises(marl_envs.UsageError, match="all the episodes are of the test or validation split"):
        chat_dataset(played[1:])
    # Format 1 has no split, and a run's test tasks that were carved from one file have the options of training.
    write_episodes(path := tmp_path / "e.jsonl", played[:1])
    old = {name: value for name, value in json.loads(path.read_bytes()).items() if name != "split"}
    rows = [old | {"format_version": 1, "labels": labels} for labels in ({"step": 1}, {"set": "test"})]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    assert [episode.split for episode in read_episodes(path)] == ["train", "test"]


@pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
@pytest.mark.parametrize(("id", "role"), [("ecommerce-v0", "solo"), ("math_hier-v0", "reasoner")])
def test_stock_grpo_trains_a_role_with_our_rewards(id, role, tmp_path, tokenizer):
    tasks = TaskList(make(id, level=0).tasks[:4])
    env, rows = make(id, data=tasks, level=0, solo=role == "solo", max_turns=4), []
    # An untrained model earns the same in every episode, so the ending also pays for a letter.
    ending = env.game.cut_short
    env.game.cut_short = lambda state, reason: ending(
        state.pay(f"{role}_0", e=repr(state.events).count("e") / 9), reason
    )
    arguments = trl_arguments(env, role, {} if role == "solo" else {"meta_thinker": lambda observation: "More."})
    play = arguments["rollout_func"]

    def recording(prompts, trainer):
        output = play(prompts, trainer)
        for position, task_id in enumerate(prompts):
            rows.append(row := {name: values[position] for name, values in output.items()} | {"task": task_id})
            ids = torch.tensor([row["prompt_ids"] + row["completion_ids"]])
            logits = trainer.model(ids).logits[0, len(row["prompt_ids"]) - 1 : -1]
            mask = torch.tensor(row["env_mask"], dtype=torch.bool)
            recomputed = logits.log_softmax(-1)[range(len(mask)), row["completion_ids"]]
            assert recomputed[mask].tolist() == pytest.approx(torch.tensor(row["logprobs"])[mask].tolist(), abs=1e-3)
        return output

    model = small_model(tokenizer, max_position_embeddings=2048)
    before = model.lm_head.weight.detach().clone()
    args = GRPOConfig(
        str(tmp_path),
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=5,
        learning_rate=0.01,
        **QUIET,
    )
    trainer = GRPOTrainer(model, args=args, processing_class=tokenizer, **arguments | {"rollout_func": recording})
    trainer.train()
    ours = []
    for row in rows:
        env.reset(options={"task": row["task"]})
        for move in row["moves"]:
            env.step(move)
        ours.append(sum(env.result.rewards[f"{role}_0"].values()))
    # Partners' tokens lie between the role's own, and are masked.
    assert all(row["env_mask"][0] == row["env_mask"][-1] == 1 for row in rows) and 0 in rows[0]["env_mask"]
    logged = [entry["reward"] for entry in trainer.state.log_history[:2]]
    assert logged == pytest.approx([sum(ours[:4]) / 4, sum(ours[4:]) / 4]) and len(set(ours)) > 1
    assert not torch.equal(before, model.lm_head.weight)


@pytest.mark.parametrize("id", marl_envs.list_envs())
def test_pettingzoo_makes_and_wraps_every_id(id):
    env = pettingzoo.make("aec", id, level=0, render_mode="ansi")
    env = wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(env))
    env.reset(seed=0)
    expected, totals = finish(env.unwrapped.fork()), dict.fromkeys(env.agents, 0.0)
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        totals[agent] += reward
        env.step(None if terminated or truncated else env.scripted_action("expert"))
    assert totals == pytest.approx({agent: sum(terms.values()) for agent, terms in expected.rewards.items()})
    assert env.result == expected and "success" in env.render()
