"""Assignment 5: values by forking, a sampler that branches, and its credit under the audit."""

from collections import Counter
from random import Random
from types import ModuleType

import numpy as np

import marl_bench
import marl_envs
from marl_agents import Episode, Group, load_policies
from marl_bench.grading.assignments.cases import (
    ScriptedPlay,
    by_episode,
    doctor_game,
    fresh,
    math_game,
    numbers,
    played,
    rises_with,
)
from marl_bench.grading.kit import Shortcut
from marl_bench.grading.rubric import Rubric, Wrong, expect
from marl_envs import GameEnv
from marl_trainers import Algorithm
from marl_trainers.samplers import node_wise

rubric = Rubric()
_LEAST_RANK = 0.45
_AUDITS = 3  # a good rule falls short in about one audit in ten


@rubric.check(20, "episode.branch(index) is the place before that turn. Play on from it many times, and average.")
def value_is_the_expected_return(student: ModuleType, rng: Random) -> None:
    policies = load_policies(env := marl_envs.make(Shortcut), "idle", {"solver": "noisy"})
    first, *others = played(env, 6, rng, "expert", solver="noisy")
    # These policies would skip the plan that the episodes made. After the solver's attempt, all is decided.
    cases = [(first, 0, 500, 0.6), (first, 1, 500, 0.8), *((e, 2, 5, e.total("planner_0")) for e in others)]
    for episode, index, samples, wanted in cases:
        found = numbers("value", student.value(episode, index, policies, "planner_0", samples, rng.getrandbits(32)))
        expect(abs(found - wanted) < 0.1, f"in Shortcut, the value before turn {index} is {wanted:g}, not {found:.2f}")
    # Before the expert's last move all is decided too, and a doctor and a patient are paid for different things.
    policies = load_policies(env := doctor_game(), "expert")
    (episode,) = played(env, 1, rng, "expert")
    for agent in env.possible_agents:
        found = numbers("value", student.value(episode, len(episode.turns) - 1, policies, agent, 2, 0))
        expect(abs(found - episode.total(agent)) < 1e-6, f"{agent} is sure of {episode.total(agent):g}, not {found:g}")


def _sample(student: ModuleType, tasks: list[GameEnv], play: ScriptedPlay, size: int) -> list[Group]:
    groups = list(student.sampler(tasks, play, size))
    expect(groups and all(isinstance(group, Group) for group in groups), "sampler must return a list of Group")
    return groups


def _node(group: Group) -> int:
    """The first turn at which the episodes are not all the same."""
    ids = ([turn.id for turn in episode.turns] for episode in group.episodes)
    return next((at for at, own in enumerate(zip(*ids, strict=False)) if len(set(own)) > 1), 0)


@rubric.check(20, "A group is the trunk and size - 1 branches from before one of its turns: one for each trained turn.")
def sampler_branches_at_each_trained_turn(student: ModuleType, rng: Random) -> None:
    tasks, size = fresh(env := doctor_game(), 3, rng), rng.randint(3, 5)
    groups = _sample(student, tasks, ScriptedPlay(env, rng, trained=["doctor"]), size)
    for group in groups:
        distinct = {episode.turns[-1].id for episode in group.episodes if episode.result is not None}
        expect(len(distinct) == len(group.episodes) == size, f"a group of size {size} has {len(distinct)} episodes")
    for task in tasks:
        own = [group for group in groups if group.episodes[0].task_id == task.game_state.task.id]
        uses = Counter(episode.turns[-1].id for group in own for episode in group.episodes)
        trunks: list[Episode] = [e for group in own for e in group.episodes if uses[e.turns[-1].id] == len(own)]
        expect(trunks, "the groups of a task must all hold one episode, the trunk")
        nodes, wanted = sorted(map(_node, own)), [turn.index for turn in trunks[0].turns if turn.trained]
        expect(nodes == wanted, f"the trunk's trained turns are {wanted}, but its groups branch at {nodes}")


@rubric.check(15, "Pass focus= the ids of the rival moves at the node. Turns before and after it are not compared.")
def sampler_judges_only_the_node(student: ModuleType, rng: Random) -> None:
    for group in _sample(student, fresh(env := math_game(), 3, rng), ScriptedPlay(env, rng), 4):
        judged = [turn.index for turn in group.judged]
        expect(judged == [_node(group)] * 4, f"a group that branches at turn {_node(group)} judges the turns {judged}")


@rubric.check(5, "A model is fast only in large batches. Call play once for all trunks, and once for all branches.")
def sampler_plays_in_batches(student: ModuleType, rng: Random) -> None:
    _sample(student, fresh(env := math_game(), 5, rng), play := ScriptedPlay(env, rng), 3)
    expect(play.calls <= 2, f"5 tasks took {play.calls} calls of play")


@rubric.check(20, "Compare the returns of the agent that moves at the node. Its rivals' advantages sum to 0.")
def credit_compares_the_rivals(student: ModuleType, rng: Random) -> None:
    for group in node_wise(fresh(env := doctor_game(), 10, rng), ScriptedPlay(env, rng), 6):
        credit = numbers("credit", student.credit(group), len(group.turns))
        found = np.array([own[group.judged[0].index] for own in by_episode(group, credit)])
        returns = group.returns(agent := group.judged[0].agent)
        seen = f"rivals that earned {agent} {returns.round(2).tolist()} got {found.round(2).tolist()}"
        expect(abs(found.sum()) < 1e-4, seen)
        # Rivals that made the same move may share their credit, so only the moves' means are compared.
        moves = np.array([turn.text for turn in group.judged])
        found, returns = np.array([[own[moves == move].mean() for move in set(moves)] for own in (found, returns)])
        expect(np.allclose(found, 0, atol=1e-6) if np.ptp(returns) < 1e-9 else rises_with(found, returns), seen)


@rubric.check(20, "Most rivals make the same move, and differ only by later luck. Give equal moves equal credit.")
def audit_agrees(student: ModuleType, rng: Random) -> None:
    policies = load_policies(env := math_game(), "noisy")
    algorithms = {"yours": Algorithm(credit=student.credit, sampler=student.sampler)}
    ranks = []
    for _ in range(_AUDITS):
        audit = marl_bench.audit_credit(env, policies, algorithms, tasks=16, forks=8, seed=rng.getrandbits(32))
        ranks.append(round(next(iter(audit.tables.values()))[0]["rank correlation"] or 0, 2))
        if ranks[-1] >= _LEAST_RANK:
            return
    raise Wrong(f"the rank correlations with the true advantage were {ranks}, and none reached {_LEAST_RANK}")
