"""Each credit rule against numbers worked out by hand, and each sampler's shape and cost."""

import ast
from dataclasses import replace
from itertools import combinations, count, islice, pairwise
from math import sqrt
from random import Random

import numpy as np
import pytest

import marl_envs
import marl_trainers
from marl_agents import Group, Policy, Reply, load_policies, rollout
from marl_agents.policy import ScriptedPolicy
from marl_agents.rollouts import started
from marl_bench.probes.table import ValueTable
from marl_envs import UsageError
from marl_envs.usercode import load_object
from marl_trainers import Models, standardise
from marl_trainers.algorithm import BUILT_IN, check_applies, find_algorithm
from marl_trainers.algorithms.m_grpo import aligned
from marl_trainers.algorithms.mappo import gae, mappo, whole_view
from marl_trainers.play import Play
from marl_trainers.step.examples import assign_credit, measured
from support import OWN_GAME, ROOT, made_up

A, B = "a_0", "b_0"
EXAMPLES = ROOT / "docs" / "examples"


def episode(name, agents, tokens=1, **returns):
    """`agents` is a letter a move."""
    return replace(made_up(*[(f"{letter}_0", tokens) for letter in agents], name=name, **returns), team=(A, B))


def changed(episode, **by_field):
    turns = (replace(t, **{name: values[t.index] for name, values in by_field.items()}) for t in episode.turns)
    return replace(episode, turns=tuple(turns))


def credit(name, episodes, settings=None, **group):
    examples = assign_credit([Group(tuple(episodes), **group)], find_algorithm(name, settings))
    return [example.advantage for example in examples], [example.weight for example in examples]


def near(values):
    return pytest.approx(values, abs=1e-4)


WIN_AND_LOSS = (episode("win", "aba", a_0=1, b_0=1), episode("loss", "ab", a_0=0, b_0=0))
SIGNALS = {"influence": np.array([3, 1, np.nan, 2, np.nan]), "restart": np.array([np.nan, -1, np.nan, np.nan, 1])}


def test_dr_mamr_adds_standardised_influence_and_the_raw_restart_reward():
    z = sqrt(1.5)  # 3, 1 and 2 have the mean 2 and the deviation sqrt(2/3)
    advantages, weights = credit("dr_mamr", WIN_AND_LOSS, {"restart_weight": 0.5}, signals=SIGNALS)
    assert advantages == near([1 + 0.1 * z, 1 - 0.1 * z - 0.5, 1, -1, -1 + 0.5])
    assert weights == near([1 / 5] * 5)


def test_each_part_of_dr_mamr_has_a_switch_and_with_none_it_is_rema():
    assert credit("dr_mamr", WIN_AND_LOSS, {"influence": False}, signals=SIGNALS)[0] == near([1, 0.9, 1, -1, -0.9])
    assert credit("dr_mamr", WIN_AND_LOSS, {"restart": False}, signals=SIGNALS)[0][4] == near(-1)
    off = dict.fromkeys(("debias", "influence", "restart"), False)
    assert credit("dr_mamr", WIN_AND_LOSS, off) == credit("rema", WIN_AND_LOSS)
    assert not find_algorithm("dr_mamr", off).signals


def test_dr_mas_counts_a_return_once_for_each_of_the_roles_steps():
    # a has 1, 1 and 0: the mean is 2/3 and the deviation sqrt(2)/3. b has 1 and 0.
    assert credit("dr_mas", WIN_AND_LOSS)[0] == near([1 / sqrt(2), 1, 1 / sqrt(2), -sqrt(2), -1])


def test_gigpo_adds_the_centred_discounted_return_of_steps_in_one_situation():
    win, loss = episode("win", "aaa", a_0=1), episode("loss", "aa", a_0=0)
    episodes = changed(win, state_key="sxy"), changed(loss, state_key="sy")
    # The win's returns are 0.25, 0.5 and 1. Situation s has 0.25 and 0, x stands alone, and y has 1 and 0.
    expected = [1 + 2 * 0.125, 1, 1 + 2 * 0.5, -1 - 2 * 0.125, -1 - 2 * 0.5]
    assert credit("gigpo", episodes, {"discount": 0.5, "step_weight": 2})[0] == near(expected)


def test_m_grpo_gives_every_episode_the_same_number_of_sub_agent_trajectories():
    twice = changed(episode("twice", "abab", a_0=1, b_0=1), context_id=[0, 1, 0, 2])
    episodes = twice, episode("once", "ab", a_0=0, b_0=0), episode("never", "a", a_0=0, b_0=0)
    advantages, weights = credit("m_grpo", episodes)
    # a: z of 1, 0, 0. b: z of eight 1s and eight 0s, since the third episode never called it.
    assert advantages == near([sqrt(2), 1, sqrt(2), 1, -1 / sqrt(2), -1, -1 / sqrt(2)])
    assert weights == near(np.array([0.5, 0.5, 0.5, 0.5, 1, 1, 1]) / 5)
    assert sorted(aligned(3, 8, Random(0)).values()) == [2, 3, 3] and [*aligned(10, 8, Random(0)).values()] == [1] * 8


def ended(episode, success, **terms):
    rewards = {agent: paid | terms for agent, paid in episode.result.rewards.items()}
    return replace(episode, result=replace(episode.result, success=success, rewards=rewards))


def joy_credit(successes, weight=1, **terms):
    plays = zip("xyz", ("a", "ab", "abab"), successes, strict=True)
    episodes = [ended(episode(name, agents, a_0=won, b_0=won), won, **terms) for name, agents, won in plays]
    return credit("joyagents", episodes, {"efficiency_weight": weight}, focus=frozenset({"x/0", "y/0", "z/0"}))[0]


def test_joyagents_charges_successes_for_the_moves_after_the_node():
    # The costs are 0, 1/2 and 3/4, with the mean 5/12 and the deviation sqrt(14)/12.
    assert joy_credit([True] * 3) == near([5 / sqrt(14), -1 / sqrt(14), -4 / sqrt(14)])


def test_joyagents_does_not_pay_the_quickest_failure_nor_double_a_games_own_cost():
    assert joy_credit([False] * 3) == [0, 0, 0]
    assert joy_credit([False, False, True], weight=0.1) == near([-1 / sqrt(2), -1 / sqrt(2), sqrt(2)])
    assert joy_credit([True] * 3, efficiency=-0.05) == [0, 0, 0]


def test_joyagents_keeps_each_tasks_most_varied_groups():
    def group(task, spread):
        return Group(tuple(replace(episode(str(n), "a", a_0=n * spread), task_id=task) for n in (0, 1)))

    groups = [group("s", 1), group("s", 3), group("s", 2), group("t", 0.5)]
    assert find_algorithm("joyagents", {"top_groups": 2}).selection(groups) == groups[1:]
    assert len(find_algorithm("joyagents", {"top_groups": None}).selection(groups)) == 4


def test_at_grpo_standardises_the_teams_reward_plus_the_agents_own():
    episodes = [episode(str(n), "a", a_0=a, b_0=b) for n, (a, b) in enumerate([(0, 0), (0, 2), (1, 1)])]
    assert credit("at_grpo", episodes)[0] == near([-sqrt(1.5), 0, sqrt(1.5)])  # z of 0, 1 + 0 and 1 + 1


def test_magrpo_gives_a_round_one_centred_team_advantage():
    episodes = [episode("x", "aba", a_0=1, b_0=3), episode("y", "ab", a_0=0, b_0=1)]
    found, _ = credit("magrpo", episodes, focus=frozenset({"x/0", "x/1", "y/0", "y/1"}))
    assert found == near([0.75, 0.75, -0.75, -0.75])  # the team's returns are 2 and 0.5


def test_mrlx_credits_each_role_by_its_own_reward():
    episodes = [episode("x", "ab", a_0=1, b_0=0.1), episode("y", "ab", a_0=0, b_0=1)]
    assert credit("mrlx", episodes)[0] == near([1, -1, -1, 1])


def test_pooled_grpo_has_one_mean_and_deviation_for_the_steps_of_all_trained_roles():
    episodes = [episode("x", "ab", a_0=7, b_0=1), episode("y", "ab", a_0=7, b_0=-1)]
    pooled = {"normalisation": "pooled"}
    assert credit("grpo", episodes, pooled)[0] == near(np.array([3.5, -2.5, 3.5, -4.5]) / sqrt(12.75))
    assert credit("grpo", episodes)[0] == near([0, 1, 0, -1])
    assert credit("grpo", [changed(e, trained=[False, True]) for e in episodes], pooled)[0] == near([1, -1])


def test_rloo_leaves_one_out():
    episodes = [episode(str(value), "a", a_0=value) for value in (0, 1, 5)]
    assert credit("rloo", episodes)[0] == near([-3, -1.5, 4.5])
    assert credit("rloo", episodes[2:])[0] == [0]


def test_raft_trains_only_each_agents_best_episodes():
    returns = {"w": (1, 0), "x": (0, 0), "y": (1, 0), "z": (0.5, 2)}
    group = Group(tuple(episode(name, "ab", tokens=3, a_0=a, b_0=b) for name, (a, b) in returns.items()))
    examples = assign_credit([group], find_algorithm("raft"))
    assert [(e.turn.id, e.advantage, e.weight) for e in examples] == [
        ("w/0", 1, 0.25),
        ("y/0", 1, 0.25),
        ("z/1", 1, 0.5),
    ]
    assert credit("raft", [episode(name, "a", a_0=0) for name in "xy"]) == ([], [])


def test_c3_compares_a_move_with_the_others_at_its_node():
    episodes = [episode(name, "ab", a_0=value, b_0=value) for name, value in zip("wxyz", (1, 0, 0, 0), strict=True)]
    found, _ = credit("c3", episodes, focus=frozenset(f"{name}/0" for name in "wxyz"))
    assert found == near([1, -1 / 3, -1 / 3, -1 / 3])


class FixedHead:
    def predict(self, turns, views):
        return np.array([0.5, 0.25, 0.75])

    def fit(self, turns, views, targets):
        self.views, self.targets = views, list(targets)
        return 0.0


def test_mappo_takes_gae_over_the_teams_trained_turns():
    # The third turn is a script's, and what it pays belongs to the turn before it.
    paid = [{}, {}, {}, {A: {"prize": 2.0}}]
    plain = changed(episode("x", "abab", a_0=2, b_0=0), trained=[True, True, False, True], rewards=paid)
    early = changed(plain, rewards=[{}, {}, {B: {"prize": 4.0}}, paid[-1]])
    head = FixedHead()
    models = Models({}, {}, lambda *_: head)
    algorithm = mappo(gae_lambda=0.5)
    (group,) = measured([Group((plain,))], algorithm.signals, models)
    assert [e.advantage for e in assign_credit([group], algorithm)] == near(standardise([0.0625, 0.625, 0.25]))
    assert gae(np.array([0, 0, 1]), head.predict([], []), 1, 0.5) == near([0.0625, 0.625, 0.25])
    assert gae(np.array([0, 0, 1]), head.predict([], []), 0.5, 1) == near([0.25 - 0.5, 0.5 - 0.25, 1 - 0.75])
    mappo(discount=0.5).signals["advantage"].learn([Group((early,))], models)
    assert head.targets == near([1.25, 2.5, 1])


def test_mappos_value_sees_every_roles_secrets_and_nothing_later():
    env = marl_envs.make(OWN_GAME)
    (played,) = rollout(started(env, [0]), load_policies(env, "expert"))
    question, answer = played.env.game_state.task.question, played.turns[-1]
    seen = whole_view(played, answer)[-1]["content"]
    assert question in seen and question not in str(played.view(answer)) and answer.text not in seen


def test_shapley_values_match_the_glove_game():
    # One left glove and two right ones: a pair is worth 1.
    roles = ("left", "right", "spare")
    coalitions = [frozenset(members) for size in range(4) for members in combinations(roles, size)]
    worth = {members: float("left" in members and len(members) > 1) for members in coalitions}
    found = load_object(f"{EXAMPLES}/shapley.py:shapley_values")(worth, roles)
    assert found == near({"left": 2 / 3, "right": 1 / 6, "spare": 1 / 6})


def test_the_examples_use_no_private_name_and_two_are_under_twenty_lines():
    for name in ("dapo", "gspo", "ppo", "shapley"):
        source = (EXAMPLES / f"{name}.py").read_text("utf-8")
        nodes = list(ast.walk(ast.parse(source)))
        ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("marl_")]
        assert [node.module for node in ours] == ["marl_trainers"]
        assert {alias.name for alias in ours[0].names} <= set(marl_trainers.__all__)
        assert not [node for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]
        assert name in ("ppo", "shapley") or len(source.splitlines()) < 20


class Counted(Policy):
    """Plays a digit, and counts its moves."""

    moves = 0

    def act(self, requests):
        self.moves += len(requests)
        return [Reply(str(request.rng.randrange(10)), token_ids=(0,)) for request in requests]


class Digits(marl_envs.Game):
    """Six digits in turn. Level 0 pays each at once, and level 1 their sum at the end."""

    roles = ("a", "b")

    def generate(self, rng):
        return marl_envs.Task(question=str(rng.random()), answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, "go", sender="task").with_data(0)

    def apply(self, state, move):
        last, total = state.turn == 6, state.data + int(move.public)
        for agent in self.agents:
            state = state.pay(agent, digits=total * last if self.level else int(move.public))
        other = A if state.agent == B else B
        return state.end(True, "done") if last else state.with_data(total).tell(other, move.public).pass_to(other)

    def script(self, name, state, rng):
        return "0"


def sample(name, size, level=1, trained=("a", "b")):
    policy = Counted()
    play = Play({"a": policy, "b": policy}, trained, count())
    return find_algorithm(name).sampler(started(marl_envs.make(Digits, level=level), [0]), play, size), policy.moves


def test_node_wise_sampling_costs_a_sum_over_nodes():
    groups, moves = sample("joyagents", 5)
    assert moves == 6 + 4 * (6 + 5 + 4 + 3 + 2 + 1)  # and not 5 ** 6
    for node, group in enumerate(groups):
        assert [turn.index for turn in group.judged] == [node] * 5 and len({t.parent for t in group.judged}) == 1
        assert group.episodes[0] is groups[0].episodes[0] and all(e.result for e in group.episodes)
    assert len(groups) == 6 and sample("joyagents", 5, trained=["b"])[1] == 6 + 4 * (5 + 3 + 1)


def test_magrpo_branches_once_a_round():
    groups, moves = sample("magrpo", 4)
    assert moves == 6 + 3 * (6 + 4 + 2)
    assert [sorted({turn.index for turn in group.judged}) for group in groups] == [[0, 1], [2, 3], [4, 5]]


def test_at_grpo_goes_on_from_the_best_and_plays_out_only_ties():
    groups, moves = sample("at_grpo", 4, level=0)
    assert moves == 6 * 4
    for group, after in pairwise(groups):
        assert after.episodes[0].turns[-2].text == max(turn.text for turn in group.judged)
    groups, moves = sample("at_grpo", 4, level=1)
    assert moves == 4 * (6 + 5 + 4 + 3 + 2 + 1) and all(e.result for group in groups for e in group.episodes)


def test_c3_changes_one_move_and_lets_the_later_ones_keep_their_luck():
    groups, moves = sample("c3", 4)
    assert moves == 6 + 3 * (6 + 5 + 4 + 3 + 2 + 1)
    for node, group in enumerate(groups):
        assert [turn.index for turn in group.judged] == [node] * 4
        digits = [{episode.turns[index].text for episode in group.episodes} for index in range(6)]
        assert [len(seen) > 1 for seen in digits] == [index == node for index in range(6)]


def test_shapley_credit_gives_each_role_what_it_added():
    groups, _ = sample(f"{EXAMPLES}/shapley.py:shapley", 5)
    (group,) = groups
    for agent in (A, B):  # an idle role says 0, so a role's value is the sum of its own digits
        own = [sum(int(turn.text) for turn in episode.turns if turn.agent == agent) for episode in group.episodes]
        found = group.signals["shapley"][[turn.agent == agent for turn in group.turns]]
        assert found == near(np.repeat(standardise(own), 3))


def test_dapo_replaces_tied_groups_with_fresh_tasks():
    env = marl_envs.make(OWN_GAME)
    positions = count()
    play = Play(load_policies(env, "noisy"), env.roles, count(), lambda n: started(env, islice(positions, n)))
    groups = find_algorithm(f"{EXAMPLES}/dapo.py:dapo").sampler(play.fresh(8), play, 3)
    assert len(groups) == 8 < next(positions) and all(np.ptp(group.returns("guesser_0")) for group in groups)


class Rivals(Digits):
    competitive = True


@pytest.mark.parametrize("name", BUILT_IN)
def test_only_methods_that_need_a_team_refuse_a_competitive_game(name):
    why = find_algorithm(name).objection(marl_envs.make(Rivals))
    assert "oppose each other" in why if name in ("at_grpo", "m_grpo", "magrpo", "mappo") else why is None


class OneToken(ScriptedPolicy):
    def act(self, requests):
        return [replace(reply, token_ids=(0,)) for reply in super().act(requests)]


@pytest.mark.parametrize("env_id", marl_envs.list_envs())
def test_every_algorithm_credits_every_environment_or_says_why_not(env_id):
    env, refused = marl_envs.make(env_id, level=0), []
    policies = dict(load_policies(env, "noisy"))
    trained = set(env.roles) - set(env.game.supporting)
    play = Play(policies | dict.fromkeys(trained, OneToken("noisy")), trained, count())
    models = Models({}, {}, lambda *_: ValueTable())
    for name in BUILT_IN:
        algorithm = find_algorithm(name, {"influence": False, "restart": False} if name == "dr_mamr" else {})
        try:
            check_applies(algorithm, env)
        except UsageError as error:
            refused.append(name)
            assert "one agent" in str(error) and "\n" not in str(error)
            continue
        groups = [group for group in algorithm.sampler(started(env, range(8)), play, 4) if group.judged]
        groups = measured(algorithm.selection(groups), algorithm.signals, models)
        advantages = np.concatenate([algorithm.credit(group) for group in groups])
        assert np.isfinite(advantages).all() and advantages.max() > 0
        assert advantages.min() == 0 if name == "raft" else advantages.min() < 0
    assert refused == (["m_grpo", "magrpo"] if env_id == "doctor_patient-v0" else [])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dr_mamr", {"similarity_threshold": 9}), ("dr_mamr", {"alpha": 1}), ("joyagents", {"top_groups": 0}),
        ("gigpo", {"discount": "high"}), ("m_grpo", {"trajectories": 0}), ("mrlx", {"queue_size": 0}),
        ("grpo", {"discount": 1}), ("grpo", {"normalisation": "team"}), ("rloo", {"discount": 1}),
        ("mappo", {"gae_lambda": 2}), ("mappo", {"value_rate": 0}), ("mappo", {"value_trunk": "own"}),
    ],
)  # fmt: skip
def test_a_bad_setting_is_named(name, settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        find_algorithm(name, settings)
