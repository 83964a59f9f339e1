import json
from dataclasses import replace

import pytest
from scipy.stats import binomtest

from marl_agents import Group, Policy, Reply, evaluate, load_policies, read_episodes, rollout, write_episodes
from marl_agents.evaluation import wilson
from marl_agents.rollouts import started
from marl_envs import DataError, UsageError, make


class Counting(Policy):
    def __init__(self):
        self.batches = []

    def act(self, requests):
        self.batches.append(len(requests))
        return [Reply(request.env.scripted_action("expert")) for request in requests]


def test_episodes_are_batched_by_role_and_starts_left_alone(env):
    starts, policy = started(env, range(20)), Counting()
    episodes = rollout(starts, load_policies(env, "expert", {"reasoner": policy}))
    assert all(episode.result.success for episode in episodes) and all(start.result is None for start in starts)
    assert policy.batches[0] == 20 and len(policy.batches) == 5


@pytest.mark.parametrize("room", [0, 1, 3])
def test_a_policy_gets_no_more_than_it_has_room_for_and_the_first_episodes_end_first(env, room):
    class Cramped(Counting):
        def room_for(self, requests):
            return min(room, len(requests))

    def play(policy, **options):
        return rollout(started(env, range(20)), load_policies(env, "noisy", {"reasoner": policy}), **options)

    cramped, batches_at_ends = Cramped(), []
    episodes = play(cramped, on_episode=lambda _: batches_at_ends.append(len(cramped.batches)))
    assert [episode.turns for episode in episodes] == [episode.turns for episode in play(Counting())]
    assert max(cramped.batches) == max(room, 1) and batches_at_ends[0] <= len(episodes[0].turns) / 2


def test_turn_rewards_add_up_to_the_result(env):
    for episode in rollout(started(env, range(20)), load_policies(env, "noisy")):
        for agent in env.possible_agents:
            assert sum(sum(turn.rewards.get(agent, {}).values()) for turn in episode.turns) == episode.total(agent)
        assert [turn.parent for turn in episode.turns] == [None] + [turn.id for turn in episode.turns[:-1]]


def test_branches_share_their_prefix_in_one_tree(env):
    (trunk,) = rollout([env], load_policies(env, "expert"))
    branches = rollout([trunk.branch(2)] * 3, load_policies(env, "noisy"), seed=1)
    group = Group((trunk, *branches))
    assert len(group.turns) == 2 + sum(len(episode.turns) - 2 for episode in group.episodes)
    assert group.membership.sum(axis=1).tolist() == [4, 4] + [1] * (len(group.turns) - 2)
    assert {episode.turns[2].parent for episode in group.episodes} == {trunk.turns[1].id}


def test_a_function_gets_the_observation(env):
    def reasoner(observation):
        return f"\\boxed{{{len(observation['messages'])}}}"

    (episode,) = rollout([env], load_policies(env, lambda _: "[FINISH]", {"reasoner": reasoner}))
    assert [turn.text for turn in episode.turns] == ["[FINISH]", "\\boxed{2}"]
    with pytest.raises(UsageError, match="must return a str, not NoneType"):
        rollout([env], load_policies(env, lambda _: None))


@pytest.mark.parametrize(("wins", "count"), [(0, 10), (3, 10), (10, 10), (250, 500)])
def test_the_interval_is_wilsons(wins, count):
    assert wilson(wins / count, count) == pytest.approx(tuple(binomtest(wins, count).proportion_ci(method="wilson")))


def test_repeating_tasks_does_not_narrow_the_interval():
    env = make("math_hier-v0", data=[{"question": f"{n} + 0?", "answer": n} for n in range(4)])
    policies = load_policies(env, lambda _: "[FINISH] \\boxed{1}")
    once, often = (evaluate(env, policies, count).summary() for count in (4, 400))
    assert (once["success"], once["ci95"]) == (often["success"], often["ci95"]) and often["success"] == 0.25


def test_records_round_trip_and_refuse_later_formats(env, tmp_path):
    path = tmp_path / "episodes.jsonl"
    episodes = rollout(started(env, range(5)), load_policies(env, "noisy", {"reasoner": lambda _: "\ud800\u2028é\n"}))
    write_episodes(path, [replace(episode, labels={"step": 3}) for episode in episodes])
    assert list(read_episodes(path)) == [replace(episode, labels={"step": 3}) for episode in episodes]
    record = json.loads(path.read_bytes().splitlines()[0])
    for change, cause in [({"format_version": 99}, "line 1: format 99 is newer"), ({"turns": 3}, "line 1: turns")]:
        path.write_text(json.dumps(record | change), encoding="utf-8")
        with pytest.raises(DataError, match=cause):
            list(read_episodes(path))


def test_an_episode_appended_after_a_line_that_was_cut_off_has_a_line_of_its_own(env, tmp_path):
    (path := tmp_path / "episodes.jsonl").write_text('{"format_ver', encoding="utf-8")
    write_episodes(path, episodes := rollout([env], load_policies(env, "expert")))
    path.write_bytes(path.read_bytes().partition(b"\n")[2])
    assert list(read_episodes(path)) == episodes
