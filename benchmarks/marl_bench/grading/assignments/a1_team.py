"""Assignment 1: the AEC loop, and a scripted team for `math_hier-v0`."""

import math
from collections.abc import Iterator
from random import Random
from types import ModuleType
from typing import Any

from marl_bench.grading.assignments.cases import doctor_game, fresh, math_game, played, success
from marl_bench.grading.rubric import Rubric, expect
from marl_envs import GameEnv
from marl_envs.math_hier.players import CHECK, FINISH, META, RESTART
from marl_envs.math_hier.steps import Step

rubric = Rubric()


def _play(student: ModuleType, env: GameEnv, name: str, rng: Random) -> Any:
    def player(role: str) -> Any:
        def move(observation: Any) -> str:
            expect(env.game_state.role == role, f"the {role} was asked for the move of {env.agent_selection}")
            expect(observation == env.observe(env.agent_selection), f"the {role} was not given its own observation")
            return env.scripted_action(name)

        return move

    totals = student.play(env, {role: player(role) for role in env.roles}, seed := rng.randrange(10**6))
    expect(env.result is not None and not env.agents, "play returned before every agent had left the episode")
    (twin := env.fork()).reset(seed=seed)
    expect(twin.game_state.task == env.game_state.task, "play did not reset the environment with the seed")
    return totals


@rubric.check(15, "Loop over env.agent_iter(). An agent that is done must still step, with None.")
def loop_plays_to_the_end(student: ModuleType, rng: Random) -> None:
    for _ in range(3):
        _play(student, math_game(), "expert", rng)


@rubric.check(10, "An episode also ends at its turn limit. env.last() reports that as truncated, not as terminated.")
def loop_survives_truncation(student: ModuleType, rng: Random) -> None:
    _play(student, math_game(max_turns=1), "expert", rng)


@rubric.check(15, "env.last() gives what the agent was paid since its own last move. Add every one, the final one too.")
def loop_adds_up_rewards(student: ModuleType, rng: Random) -> None:
    for _ in range(15):
        totals = _play(student, env := doctor_game(), "noisy", rng)
        expect(isinstance(totals, dict), "play must return a dict from agent to return")
        assert env.result is not None
        for agent, terms in env.result.rewards.items():
            paid, found = sum(terms.values()), totals.get(agent, math.nan)
            expect(math.isclose(found, paid, abs_tol=1e-9), f"{agent} was paid {paid:.3f}, but play says {found:.3f}")


def _says(student: ModuleType, env: GameEnv, wanted: str) -> None:
    player = getattr(student, env.game_state.role)
    said = player(env.observe(env.agent_selection))
    story = " / ".join(env.transcript().splitlines())
    expect(isinstance(said, str) and said.split() == wanted.split(), f"said {said!r} and not {wanted!r} after: {story}")


def _after_slips(rng: Random) -> Iterator[GameEnv]:
    """The meta-thinker's turn, just after a wrong result. One in four is negative."""
    for number, env in enumerate(fresh(math_game(max_turns=30), 12, rng)):
        for _ in range(2 * rng.randrange(len(env.game_state.task.steps)) + 1):
            env.step(env.scripted_action("expert"))
        expression, result = env.scripted_action("expert").split(" = ")
        slips = [int(result) + error for error in (-2, -1, 1, 2)]
        env.step(f"{expression} = {rng.choice(slips) if number % 4 else -abs(int(result)) - 1}")
        yield env


@rubric.check(15, "Count the reasoner's lines so far, and ask for the next operation in the task, or finish.")
def meta_thinker_plans(student: ModuleType, rng: Random) -> None:
    for env in fresh(math_game(max_turns=30), 20, rng):
        while env.result is None:
            move = env.scripted_action("expert")
            if env.agent_selection == META:
                _says(student, env, move)
            env.step(move)


@rubric.check(10, "Work out each of the reasoner's lines yourself, the last step's too. A result can be negative.")
def meta_thinker_catches_slips(student: ModuleType, rng: Random) -> None:
    for env in _after_slips(rng):
        _says(student, env, CHECK)


@rubric.check(10, f"Only what follows the last {RESTART} counts, and a line that is said twice is still one step.")
def meta_thinker_follows_restarts(student: ModuleType, rng: Random) -> None:
    for env in _after_slips(rng):
        for _ in range(2):  # the first check brings a restart, and the second a repeated line
            env.step(CHECK)
            env.step(env.scripted_action("expert"))
            _says(student, env, env.scripted_action("expert"))


@rubric.check(15, "Apply what you are asked to your latest result, even where the task differs. It can go below 0.")
def reasoner_follows_the_plan(student: ModuleType, rng: Random) -> None:
    for env in fresh(math_game(max_turns=30), 40, rng):
        value = env.game_state.task.start
        for _ in range(rng.randint(1, 3)):
            (verb, sign), n = rng.choice([("Add", "+"), ("Subtract", "-"), ("Multiply by", "*")]), rng.randint(2, 9)
            step = Step(f"{verb} {n}.", sign, (n,))
            line, value = f"{step.expression(value)} = {step.result(value)}", step.result(value)
            for order in [step.plan, CHECK][: rng.choice((1, 1, 1, 2))]:
                env.step(order)
                _says(student, env, line)
                env.step(line)
        env.step(FINISH)
        _says(student, env, f"\\boxed{{{value}}}")


@rubric.check(10, "Print env.transcript() after an episode that your two players lose.")
def team_solves_tasks(student: ModuleType, rng: Random) -> None:
    rate = success(played(math_game(), 30, rng, student.reasoner, meta_thinker=student.meta_thinker))
    expect(rate == 1, f"your team solved {rate:.0%} of 30 tasks")
