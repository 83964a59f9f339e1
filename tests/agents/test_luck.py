"""Chance in a game, and who shares it."""

import copy
import pickle

import pytest

from marl_agents import Group, evaluate, load_policies, rollout
from marl_envs import Game, Task, UsageError, make


class Dice(Game):
    """A learner and a partner take turns, and the game pays a roll for each move."""

    roles = ("learner", "partner")
    revision = 3

    def generate(self, rng):
        return Task(question=str(rng.random()), answer="")

    def instructions(self, role):
        return "Move."

    def start(self, state):
        return state.tell(self.agents, "go")

    def apply(self, state, move):
        state = state.pay("learner_0", roll=state.chance().random())
        return state.end(True, "over") if state.turn == 4 else state.pass_to(self.agents[state.turn % 2])

    def script(self, name, state, rng):
        return "nothing" if name == "idle" else str(rng.random())


@pytest.fixture
def dice():
    env = make(Dice)
    env.reset(seed=0)
    return env


def next_roll(env):
    env.step("go")
    return env.rewards["learner_0"]


def rolls(episode):
    return tuple(turn.paid("learner_0") for turn in episode.turns)


def said(episode, role):
    return tuple(turn.text for turn in episode.turns if turn.role == role)


def test_a_fork_draws_anew_unless_it_shares_and_the_seed_decides_both(dice):
    def forked():
        dice.reset(seed=0)
        return [next_roll(dice.fork()) for _ in range(5)]

    first = forked()
    copies = dice.fork(share_luck=True), copy.copy(dice), copy.deepcopy(dice), pickle.loads(pickle.dumps(dice))
    own = next_roll(dice)
    assert {next_roll(twin) for twin in copies} == {own}
    assert len({own, *first}) == 6 and forked() == first


def test_episodes_and_branches_have_their_own_luck(dice):
    policies = load_policies(dice, "noisy")
    episodes = rollout([dice] * 3, policies)
    assert episodes == rollout([dice] * 3, policies)
    branches = rollout([episodes[0].branch(2)] * 3, policies, seed=1)
    assert {rolls(branch)[:2] for branch in branches} == {rolls(episodes[0])[:2]}
    assert len({rolls(episode)[2:] for episode in episodes + branches}) == 6


def test_shared_luck_covers_the_game_and_the_partner_but_not_the_learner(dice):
    policies, sharing = load_policies(dice, "noisy"), {"trained": ["learner"], "share_luck": True}
    (trunk,) = rollout([dice], policies, **sharing)
    episodes = [trunk, *rollout([trunk.branch(0), trunk.branch(2)], policies, seed=1, **sharing)]
    assert len({(rolls(episode), said(episode, "partner")) for episode in episodes}) == 1
    assert len({said(episode, "learner") for episode in episodes}) == 3
    (later,) = rollout([dice], policies, seed=2, **sharing)
    assert rolls(later) != rolls(trunk)
    one, other = rollout([dice] * 2, policies, trained=["learner"], share_luck=["learner"])
    assert said(one, "learner") == said(other, "learner") and said(one, "partner") != said(other, "partner")


def test_a_stand_in_plays_a_role_and_is_not_trained(dice):
    policies = load_policies(dice, "noisy")
    (episode,) = rollout([dice], policies, trained=dice.roles, stand_ins={"partner": "idle"})
    assert said(episode, "partner") == ("nothing", "nothing")
    assert [turn.trained for turn in episode.turns] == [True, False, True, False]
    with pytest.raises(UsageError, match="unknown role 'parter'"):
        rollout([dice], policies, stand_ins={"parter": "idle"})


def test_results_record_the_split_and_the_revision(dice):
    evaluation = evaluate(dice.sibling(split="test"), load_policies(dice, "noisy"), 2)
    assert {(episode.split, episode.revision) for episode in evaluation.episodes} == {("test", 3)}
    assert evaluation.summary()["revision"] == 3


def test_different_turns_with_one_id_are_refused_as_a_group(dice):
    episodes = [rollout([dice], load_policies(dice, name))[0] for name in ("noisy", "idle")]
    with pytest.raises(UsageError, match="its own seed"):
        len(Group(tuple(episodes)).turns)
