import itertools
from functools import cache
from random import Random

import numpy as np
import pytest

import marl_envs
from marl_agents import load_policies, rollout
from marl_agents.rollouts import started
from marl_bench import audit_credit
from marl_bench.audits.forks import true_advantages
from marl_envs import UsageError
from marl_trainers import Algorithm
from marl_trainers.algorithm import find_algorithm

MOVES = 3


@cache
def prize(question, agent, digits):
    """Each agent has its own table of returns."""
    return sum(Random(f"{question}/{agent}/{digits[:end]}").random() for end in range(1, MOVES + 1))


@cache
def value(question, agent, digits):
    """The exact expected return under uniform play."""
    endings = itertools.product("012", repeat=MOVES - len(digits))
    return np.mean([prize(question, agent, digits + "".join(ending)) for ending in endings])


def exact_advantage(episode, turn):
    question, digits = episode.env.game_state.task.question, episode.env.game_state.data
    return value(question, turn.agent, digits[: turn.index + 1]) - value(question, turn.agent, digits[: turn.index])


class Digits(marl_envs.Game):
    """Two roles pick three digits in turn. Any text stands for a digit, so an untrained model can play."""

    roles = ("left", "right")

    def generate(self, rng):
        return marl_envs.Task(question=f"{rng.randrange(10**6)}", answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, state.task.question, sender="task").with_data("")

    def apply(self, state, move):
        other = next(agent for agent in self.agents if agent != state.agent)
        digit = str(sum(map(ord, move.public)) % 3)
        state = state.with_data(state.data + digit).tell(other, digit).pass_to(other)
        if state.turn < MOVES:
            return state
        for agent in self.agents:
            state = state.pay(agent, prize=prize(state.task.question, agent, state.data))
        return state.end(True, "done")

    def script(self, name, state, rng):
        return rng.choice("012")


def exact_credit(group):
    found = {turn.id: exact_advantage(episode, turn) for episode in group.episodes for turn in episode.turns}
    return np.array([found[turn.id] for turn in group.turns])


def shuffled_credit(group):
    return np.random.default_rng(int(group.episodes[0].env.game_state.task.question)).permutation(exact_credit(group))


EXACT, SHUFFLED = Algorithm(credit=exact_credit), Algorithm(credit=shuffled_credit)


def rows(audit):
    """Every table's columns, by each row's first."""
    found = {}
    for row in itertools.chain(*audit.tables.values()):
        found.setdefault(next(iter(row.values())), {}).update(row)
    return found


@pytest.fixture(scope="module")
def digits():
    return marl_envs.make(Digits)


def test_forks_find_the_enumerated_advantages_of_the_acting_agent(digits):
    policies = load_policies(digits, "noisy")
    turns = [(episode, turn) for episode in rollout(started(digits, range(3)), policies) for turn in episode.turns]
    found = true_advantages(turns, policies, 400, 0, None).halves.mean(axis=1)
    exact = [exact_advantage(*own) for own in turns]
    assert np.std(exact) > 0.2
    assert found == pytest.approx(exact, abs=0.08)


def test_exact_credit_ranks_first_and_shuffled_credit_last(digits):
    algorithms = {"shuffled": SHUFFLED, "grpo": "grpo", "exact": EXACT, "joyagents": find_algorithm("joyagents")}
    found = rows(audit_credit(digits, load_policies(digits, "noisy"), algorithms, tasks=10, forks=16))
    first, *_, last = found
    assert (first, last) == ("exact", "shuffled")
    exact, grpo, shuffled, branching = (found[name] for name in ("exact", "grpo", "shuffled", "joyagents"))
    assert exact["sign agreement"] > 0.95 > grpo["sign agreement"] > 0.6 > shuffled["sign agreement"]
    assert abs(shuffled["rank correlation"]) < 0.2
    # Eight whole episodes a task, against one episode and four more from each of its three moves.
    assert (grpo["turns scored"], grpo["moves played"]) == (10 * 8 * 3, 10 * 8 * 3)
    assert (branching["turns scored"], branching["moves played"]) == (10 * 5 * 3, 10 * (3 + 4 * (3 + 2 + 1)))
    assert all(row["gradient cosine"] is None for row in found.values())


@pytest.mark.parametrize("forks", [4, 16])
def test_the_ceiling_is_what_exact_credit_scores(digits, forks):
    row = rows(audit_credit(digits, load_policies(digits, "noisy"), {"exact": EXACT}, tasks=20, forks=forks))["exact"]
    assert row["rank correlation"] == pytest.approx(row["rank ceiling"], abs=0.05)
    assert (row["rank ceiling"] > 0.9) == (forks == 16)


def test_what_cannot_be_scored_is_none_with_a_note(digits):
    algorithms = {
        "flat": Algorithm(credit=lambda group: np.zeros(len(group.turns))),
        "dr_mamr": "dr_mamr",
        "picky": Algorithm(credit=exact_credit, objection=lambda env: "it needs three roles"),
        "grpo": "grpo",
    }
    audit = audit_credit(digits, load_policies(digits, "noisy"), algorithms, tasks=2, forks=4)
    found = rows(audit)
    assert [name for name, row in found.items() if row["rank correlation"] is not None] == ["grpo"]
    assert found["flat"]["sign agreement"] == 0.5
    assert "dr_mamr is skipped: its signals need a local model." in audit.notes
    assert "picky is skipped: it needs three roles." in audit.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [({"forks": 5}, "even"), ({"tasks": 0}, "at least 1 task"), ({"group_size": 1}, "at least 2 episodes")],
)
def test_bad_sizes_are_refused(digits, options, message):
    with pytest.raises(UsageError, match=message):
        audit_credit(digits, load_policies(digits, "noisy"), {"grpo": "grpo"}, **options)
