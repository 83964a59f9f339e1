"""Dr. MAMR's gradient and signals, and a user's own signal."""

from dataclasses import replace

import numpy as np
import pytest

import marl_envs
from marl_agents import Group, Policy, Reply, rollout
from marl_agents.rollouts import started
from marl_envs import UsageError
from marl_trainers import Algorithm, Signal
from marl_trainers.algorithms.influence import Influence, Restart, pooled, step_influence
from marl_trainers.step.examples import assign_credit
from support import OWN_GAME, made_up, plain_logprobs


@pytest.mark.parametrize(("name", "ratio"), [("rema", 3), ("dr_mamr", 1)])
def test_only_rema_pushes_harder_on_each_turn_of_the_shorter_of_two_wins(build, name, ratio):
    trainer = build(name, algorithm_kwargs={"influence": False, "restart": False} if name == "dr_mamr" else {})
    model, moves = trainer.model, {"short": 2, "long": 6, "loss": 2}

    def played(name):
        """Every turn is the same but for one token of its prompt, whose embedding so gets that episode's gradient."""
        episode = made_up(*[("left_0", 1)] * moves[name], name=name, left_0=float(name != "loss"))
        turn = replace(episode.turns[0], prompt_ids=(10 + list(moves).index(name), 20), token_ids=(30,))
        own = {"prompt_ids": turn.prompt_ids, "token_ids": (30,), "logprobs": (plain_logprobs(model, turn).item(),)}
        return replace(episode, turns=tuple(replace(each, **own) for each in episode.turns))

    embedding = model.get_input_embeddings().weight
    embedding.data[11:13] = embedding.data[10]
    trainer._backward(assign_credit([Group(tuple(map(played, moves)))], trainer.algorithm))
    short, long = embedding.grad[10] / moves["short"], embedding.grad[11] / moves["long"]
    assert short.norm() > 0 and (short - ratio * long).norm() < 1e-5 * short.norm()


class Lines(Policy):
    def __init__(self, *lines):
        self.lines = lines

    def act(self, requests):
        return [Reply(self.lines[request.env.game_state.turn], token_ids=(1,)) for request in requests]


def dialogue(*lines, name="0"):
    env = marl_envs.make("math_hier-v0", level=0)
    (start,) = started(env, [0])
    lines = [line.replace("GOLD", start.game_state.task.answer) for line in lines]
    return rollout([start], dict.fromkeys(env.roles, Lines(*lines)), seed=name, trained=env.roles)[0]


class Reader:
    """Stands in for the models: a view's log-probability is the sum of the values of the words in it."""

    def __init__(self, **values):
        self.values = values

    def logprobs(self, turns, views):
        texts = [" ".join(message["content"] for message in view) for view in views]
        return np.array([sum(value for word, value in self.values.items() if word in text) for text in texts], float)

    def embed(self, role, texts):
        return np.array([[float("plan" in text), float("plan" not in text)] for text in texts])


@pytest.mark.parametrize(
    ("answer", "old_work", "reward"), [("GOLD", -1, 1), ("GOLD", 1, -1), ("-5", -1, -1), ("-5", 1, 1), ("-5", 0, 0)]
)
@pytest.mark.parametrize("last", [False, True], ids=["restart on the way", "restart in the final step"])
def test_the_restart_table(answer, old_work, reward, last):
    lines = ["Go.", "muddle", "Again.", "fresh", "[FINISH]", f"\\boxed{{{answer}}}"]
    at = 5 if last else 3
    lines[at] = f"<restart> {lines[at]}"
    (values,) = Restart().measure([Group((dialogue(*lines),))], Reader(muddle=old_work))
    assert values[at] == reward and np.isnan(np.delete(values, at)).all()


def test_influence_is_the_next_steps_gain_averaged_over_similar_steps_of_one_role():
    first = dialogue("plan_x", "work", "[FINISH]", "\\boxed{1}", name="first")
    second = dialogue("plan_y", "plan_z", "[FINISH]", "\\boxed{1}", name="second")
    reader, group = Reader(plan_x=4, plan_y=2, plan_z=7, work=1), Group((first, second))
    assert list(step_influence([first], reader).values()) == [4, 1, 0]
    (values,) = Influence(0.9, None).measure([group], reader)
    np.testing.assert_array_equal(values, [3, 1, 0, np.nan, 3, 7, 0, np.nan])


def test_the_threshold_decides_which_steps_are_alike():
    vectors, values = np.array([[1, 0], [0.8, 0.6], [0, 1]]), np.array([0.0, 3, 6])
    assert [pooled(values, vectors, t).tolist() for t in (0.9, 0.8, 0.5)] == [[0, 3, 6], [1.5, 1.5, 6], [1.5, 3, 4.5]]


class LazyScouts(type(marl_envs.make(OWN_GAME).game)):
    """Its teacher shows empty and copied reports, and guesses after them. What a model does unprepared is chance."""

    def script(self, name, state, rng):
        *earlier, last = state.heard(state.agent)
        if name == "noisy" and state.role == "scout" and rng.random() < 0.4:
            return rng.choice(("", last))
        if name == "noisy" and state.role == "guesser" and state.turn and last in ("", *earlier):
            return f"<answer>{self.generate(rng).answer.split()[0]}</answer>"
        return super().script("expert", state, rng)


def test_to_a_trained_model_a_useful_step_has_more_influence_than_an_empty_or_copied_one(build):
    settings = {"warm_start_steps": 120, "warm_start_teacher": "noisy", "warm_start_batch_size": 16, "max_steps": 0}
    trainer = build(env=marl_envs.make(LazyScouts, level=0), model="nano", max_completion_length=8, **settings)
    trainer.train()
    roster, starts = trainer._roster, started(marl_envs.make(LazyScouts, level=0, split="test"), range(40))

    def influence(say):
        class Scout(Policy):
            def act(self, requests):
                return [Reply(say(request.env), token_ids=(1,)) for request in requests]

        episodes = [e for e in rollout(starts, roster.greedy | {"scout": Scout()}) if len(e.turns) > 2]
        found = step_influence(episodes, roster.models)
        return np.mean([found[episode.turns[1].id] for episode in episodes])

    useful = influence(lambda env: env.scripted_action("expert"))
    assert useful > 0.3 + max(influence(lambda env: ""), influence(lambda env: env.game_state.heard("scout_0")[-1]))


def test_dr_mamr_logs_influence_by_role(build):
    trainer = build("dr_mamr", max_steps=1)
    trainer.train()
    assert all(trainer.state.log_history[0][f"{role}/influence"] != 0 for role in ("left", "right"))


def test_a_signal_of_the_wrong_shape_is_named(build):
    class Short(Signal):
        def measure(self, groups, models):
            return [[0.0] for _ in groups]

    with pytest.raises(UsageError, match="the signal short must give"):
        build(Algorithm(credit=lambda group: group.signals["short"], signals={"short": Short()})).train()
