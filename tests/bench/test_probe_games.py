"""The probe games, their exact scores, and that a table's quick play is the real rollout's."""

from dataclasses import replace
from itertools import count
from random import Random

import numpy as np
import pytest

import marl_envs
from marl_agents import load_policies, rollout
from marl_agents.rollouts import started
from marl_bench.probes.chart import chart_of, softmax
from marl_bench.probes.games import GAMES
from marl_bench.probes.playing import TablePlay
from marl_bench.probes.table import Table, TableModels
from marl_envs import GameEnv, UsageError
from marl_trainers.play import Play
from marl_trainers.step.examples import Example


def small(game):
    return chart_of(game, GAMES[game].sizes[1])


def table_play(chart, seed=0):
    return TablePlay(chart, softmax(chart.start_logits), Random(seed), budget=10**6)


def real_play(chart, seed=0):
    """The trainer's own, with players that draw evenly, as a table does at the start."""
    return Play(load_policies(chart.env, "random"), chart.trained, count(seed), lambda n: started(chart.env, range(n)))


@pytest.mark.parametrize("game", GAMES)
def test_a_tables_episode_is_what_the_environment_gives_for_its_moves(game):
    chart = small(game)
    play = table_play(chart)
    for episode in play(play.fresh(6)):
        env = episode.env.unwrapped
        assert isinstance(env, GameEnv) and env.game_state.events == episode.events
        assert replace(env.result, rewards={}) == replace(episode.result, rewards={})
        for agent, paid in env.result.rewards.items():
            assert episode.total(agent) == pytest.approx(sum(paid.values()))
            assert episode.total(agent) == pytest.approx(sum(turn.paid(agent) for turn in episode.turns))
        for index, (turn, before) in enumerate(zip(episode.turns, episode.forks, strict=False)):
            assert (turn.index, turn.agent, turn.state_key) == (index, before.agent_selection, before.state_key)
            assert turn.context_id == before.infos[turn.agent]["context_id"]
            assert episode.view(turn) == before.observe(turn.agent)["messages"]
            assert turn.parent == (episode.turns[index - 1].id if index else None)
            assert turn.trained == bool(turn.token_ids) == (turn.role != "partner")


@pytest.mark.parametrize("game", GAMES)
def test_the_best_moves_score_one_and_no_change_of_a_move_scores_more(game):
    chart = small(game)
    best = chart.start_logits.copy()
    best[chart.learns, 0] = 50
    assert chart.score(softmax(chart.start_logits)) == pytest.approx(0, abs=1e-12)
    assert chart.score(softmax(best)) == pytest.approx(1)
    for row in np.flatnonzero(chart.learns):
        for move in range(1, len(chart.rows[row].moves)):
            other = best.copy()
            other[row, move] = 100
            assert chart.score(softmax(other)) <= 1 + 1e-9


def test_exact_scores_and_gradients_match_closed_forms():
    # quit: the prize takes three moves of `go`, so the return is 0.8 p^3, from 0.1 at the start to 0.8.
    chart = chart_of("quit", 3)
    assert chart.score([[0.9, 0.1]] * 3) == pytest.approx((0.8 * 0.9**3 - 0.1) / 0.7)
    assert chart.gradient() == pytest.approx(np.tile([0.05, -0.05], (3, 1)) / 0.7)  # 0.1 (1 - p) for each `go`
    assert chart.episode_turns == pytest.approx(1 + 0.5 + 0.25)
    # calls: `brief` with the chance p earns 0.7 p + 0.3 (1 - p), from 0.5 to 0.7.
    calls = chart_of("calls", 4)
    assert calls.score([[0.2, 0.8] if len(row.moves) == 2 else [1.0] for row in calls.rows]) == pytest.approx(-0.6)


@pytest.mark.parametrize("make_play", [table_play, real_play])
def test_chances_are_drawn_as_stated(make_play):
    play = make_play(chart_of("bait", 2))
    episodes = play(play.fresh(1) * 600)
    for move, mean in {"leave": 0.8, "take": 0.3 + 0.2}.items():
        returns = [episode.total("lead_0") for episode in episodes if episode.turns[0].text == move]
        assert np.mean(returns) == pytest.approx(mean, abs=0.07) and 250 < len(returns) < 350


@pytest.mark.parametrize("make_play", [table_play, real_play])
def test_luck_is_shared_only_when_asked(make_play):
    def endings(game, before, **sharing):
        play = make_play(small(game))
        (trunk,) = play(play.fresh(1), **sharing)
        episodes = [trunk, *play([trunk.branch(before)] * 40, **sharing)]
        return episodes, [{(e.turns[at].text, e.turns[at].paid("lead_0")) for e in episodes} for at in range(3)]

    assert [len(seen) for seen in endings("late", 1)[1]] == [1, 2, 2]  # the game's own chances
    assert [len(seen) for seen in endings("late", 1, share_luck=True)[1]] == [1, 1, 1]
    for sharing, varied in (
        ({}, [2, 2, 2]),
        ({"share_luck": True}, [2, 2, 1]),
        ({"share_luck": ["helper"]}, [2, 1, 2]),
    ):
        episodes, _ = endings("partner", 0, **sharing)
        assert [len({episode.turns[at].text for episode in episodes}) for at in range(3)] == varied


@pytest.mark.parametrize("make_play", [table_play, real_play])
def test_stand_ins_are_not_trained_and_measurements_are_kept_apart(make_play):
    play = make_play(small("dense"))
    tasks = play.fresh(2)
    measured = play(tasks, stand_ins={"helper": "idle"}, measure=True)
    (begun,) = play(tasks[:1], moves=1)
    assert play.measurements == measured and play.episodes == [begun] and begun.result is None
    assert {(t.text, t.trained) for e in measured for t in e.turns if t.role == "helper"} == {("wrong", False)}
    for episode in play(tasks, stand_ins={"lead": "expert", "helper": lambda observation: "pass"}):
        assert episode.total("lead_0") == 2
    with pytest.raises(UsageError, match="reasoner"):
        play(tasks, stand_ins={"reasoner": "idle"})


def test_a_sampler_may_step_an_environment_itself():
    play = table_play(small("dense"))
    env = play(play.fresh(1), moves=1)[0].env.fork()
    env.step("right")
    (episode,) = play([env])
    assert [turn.index for turn in episode.turns] == [2, 3]
    assert episode.total("lead_0") == sum(episode.env.result.rewards["lead_0"].values()) >= 1


def test_the_tables_gradient_is_that_of_the_weighted_log_probabilities():
    chart = chart_of("quit", 1)
    play, table = table_play(chart), Table(chart)
    turns = {episode.turns[0].text: episode.turns[0] for episode in play(play.fresh(20))}
    examples = [Example(turns["go"], 2.0, 0.25), Example(turns["stop"], -1.0, 0.75)]
    assert table.gradient(examples) == pytest.approx(np.array([[0.625, -0.625]]))  # 0.5 (1 - p) + 0.75 p
    table.update(examples, 0.3)  # Adam's first step is the rate
    assert table.logits == pytest.approx(np.array([[0.3, -0.3]]))


def test_a_listener_that_has_not_heard_the_word_guesses():
    chart = chart_of("signal", 2)
    play = table_play(chart)
    (episode,) = play(play.fresh(1))
    guess = episode.turns[1]
    found = TableModels(Table(chart)).logprobs([guess] * 2, [episode.view(guess), episode.view(guess, without=[0])])
    assert found == pytest.approx([guess.logprobs[0], np.log(0.5)]) and found[0] != pytest.approx(found[1])


def test_a_probe_is_an_ordinary_environment():
    env = marl_envs.make(GAMES["quit"], size=2)
    (episode,) = rollout(started(env, [0]), load_policies(env, lambda observation: "perhaps"))
    assert len(episode.turns) == 1 and "counts as the worst" in episode.turns[0].parse_error
    for size in (0, 2.5, 10**9):
        with pytest.raises(UsageError, match="size is a whole number"):
            marl_envs.make(GAMES["quit"], size=size)
