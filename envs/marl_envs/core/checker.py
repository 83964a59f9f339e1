"""The conformance checker, for the built-in environments and users' own."""

import contextlib
import copy
import io
import json
import math
import pickle
import warnings
from collections.abc import Callable, Iterator
from random import Random

from marl_envs.core.call_text import format_call
from marl_envs.core.env import GameEnv, Result
from marl_envs.core.views import Messages
from marl_envs.core.wrappers import bare

_SECRET = "private-7f3a9c"
_THINKING = (f"<think>{_SECRET}</think>{{}}", f"{_SECRET}</think>{{}}", f"{{}}<think>{_SECRET}")
_BAD_MOVES = (
    "",
    "\x00\ud800\U0001f600",
    "<answer>",
    "<answer></answer>",
    "<tool_call>{</tool_call>",
    "<tool_call>[]</tool_call>",
    format_call("no_such_tool", {"x": None}),
    "\\boxed{" * 2000,
)


def check_env(env: GameEnv, episodes: int = 12) -> None:
    """Raise an `AssertionError` that says what is wrong unless the environment keeps the contract.

    Args:
        env: The environment, which is left as it was.
        episodes: How many of its tasks to play. More tasks show up a weaker exploit.
    """
    env = bare(env)
    _check_pettingzoo(env)
    starts = _starts(env, episodes)
    for index, start in enumerate(starts):
        _check_copies(start)
        _check_privacy(start, _THINKING[index % len(_THINKING)])
    results = {name: [_play(start, _scripted(name)) for start in starts] for name in env.game.players + env.exploits}
    if not env.game.competitive:  # there, success ranks nobody
        for index, start in enumerate(starts):
            _check_shaping(start, {name: played[index] for name, played in results.items()})
        if "expert" in results:
            solved = sum(result.success for result in results["expert"])
            _expect(solved >= 0.75 * len(starts), f"expert solved only {solved} of {len(starts)} tasks")
        check_exploits(env, episodes)
    for index, text in enumerate(_BAD_MOVES):
        _check_bad_move(starts[index % len(starts)], text)


def check_exploits(env: GameEnv, episodes: int) -> None:
    """The part of `check_env` that holds each exploit to the best policy that gathers no information.

    It is quick enough to run on a whole data set.
    """
    starts = _starts(env, episodes)
    blind = env.game.blind_wins([start.game_state.task for start in starts])
    for name in env.exploits:
        wins = sum(_finish(start, _scripted(name)).success for start in starts)
        _expect(
            wins <= blind + math.sqrt(blind),  # an exploit that guesses may be lucky
            f"exploit {name!r} solved {wins} of {len(starts)} tasks, and a policy with no information only {blind:g}",
        )


def _starts(env: GameEnv, episodes: int) -> list[GameEnv]:
    """Fresh episodes on up to `episodes` different tasks, the same ones every time."""
    positions = Random(0).sample(range(len(env.tasks)), min(episodes, len(env.tasks)))
    starts = [env.fork() for _ in positions]
    for start, position in zip(starts, positions, strict=True):
        start.reset(seed=position, options={"task": position})
    return starts


def _expect(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _scripted(name: str) -> Callable[[GameEnv], str]:
    """Supporting roles are experts. A game with no script of its own has only `random` to stand in."""

    def choose(env: GameEnv) -> str:
        wanted = name if env.agent_selection in env.game.team else "expert"
        return env.scripted_action(wanted if wanted in env.game.players + env.exploits else "random")

    return choose


def _check_pettingzoo(env: GameEnv) -> None:
    from pettingzoo.test import api_test, seed_test

    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        # PettingZoo advises numeric spaces, which text cannot have, and role names without an underscore.
        warnings.filterwarnings("ignore", message=".*(space for each agent|NumPy array|agents to be named)")
        api_test(env.fork(), num_cycles=env.game.max_turns + 1)
        seed_test(env.fork, num_cycles=env.game.max_turns + 1)


def _play(start: GameEnv, choose: Callable[[GameEnv], str]) -> Result:
    """Play a fork of a fresh episode to the end, checking views, infos and reward totals on the way."""
    env = start.fork(share_luck=True)
    from_last = dict.fromkeys(env.agents, 0.0)
    from_rewards = dict(env.rewards)
    earlier: dict[tuple[str, int], Messages] = {}
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        from_last[agent] += reward
        _expect(json.loads(json.dumps(info)) == info, f"the info of {agent} is not plain JSON")
        if terminated or truncated:
            env.step(None)
        else:
            messages, previous = observation["messages"], earlier.get((agent, info["context_id"]), ())
            _expect(all(isinstance(m["content"], str) for m in messages), f"{agent} was shown something not text")
            _expect(messages[: len(previous)] == previous, f"the view of {agent} changed within one context")
            earlier[agent, info["context_id"]] = messages
            env.step(choose(env))
        for paid, value in env.rewards.items():
            from_rewards[paid] += value
    result = env.result
    assert result is not None
    _expect(0 <= result.score <= 1, f"the score {result.score} is outside [0, 1]")
    for payment in env.game_state.payments:
        _expect(payment.agent in env.game.agents, f"{payment.agent!r} was paid but is no agent")
    for agent, terms in result.rewards.items():
        totals = (sum(terms.values()), from_last[agent], from_rewards[agent])
        agree = all(math.isfinite(total) and math.isclose(total, totals[0], abs_tol=1e-9) for total in totals)
        _expect(agree, f"the totals of {agent} from result, last() and rewards are {totals}")
    return result


def _states(start: GameEnv, choose: Callable[[GameEnv], str]) -> Iterator[GameEnv]:
    """Forks taken before each move of one episode, and at its end."""
    env = start.fork(share_luck=True)
    while env.result is None:
        yield env.fork(share_luck=True)
        env.step(choose(env))
    yield env


def _finish(start: GameEnv, choose: Callable[[GameEnv], str]) -> Result:
    env = start.fork(share_luck=True)
    while env.result is None:
        env.step(choose(env))
    return env.result


def _check_copies(start: GameEnv) -> None:
    """A copy made mid-episode continues as the original did, whatever was played on other forks meanwhile."""
    *middle, end = _states(start, _scripted("noisy"))
    env = middle[len(middle) // 2]
    copies = {
        "fork": env.fork(share_luck=True),
        "deepcopy": copy.deepcopy(env),
        "pickle": pickle.loads(pickle.dumps(env)),
    }
    list(_states(env, _scripted("random")))
    for kind, twin in copies.items():
        *_, twin = _states(twin, _scripted("noisy"))
        same = (twin.transcript(), twin.result) == (end.transcript(), end.result)
        _expect(same, f"a {kind} continued differently: the game mutates its state, or draws from outside `rng`")


def _check_privacy(start: GameEnv, thinking: str) -> None:
    for thinker in start.possible_agents:

        def choose(env: GameEnv, thinker: str = thinker) -> str:
            move = _scripted("expert")(env)
            return thinking.format(move) if env.agent_selection == thinker else move

        for env in _states(start, choose):
            for other in env.agents:
                leaked = other != thinker and _SECRET in repr((env.observe(other), env.infos[other]))
                _expect(not leaked, f"{other} can read the thinking of {thinker}")


def _check_bad_move(start: GameEnv, text: str) -> None:
    """Play it once at each turn of the expert's episode, and then at every turn."""
    results = {}
    for turn, env in enumerate(_states(start, _scripted("expert"))):
        if env.result is None:
            env.step(text)
        results[f"expert with a bad move at turn {turn}"] = _finish(env, _scripted("expert"))
    alone = _play(start, lambda env: text)
    if not start.game.competitive:
        _expect(not alone.success, f"the move {text[:20]!r} alone solves a task")
        _check_shaping(start, results | {"idle": _finish(start, _scripted("idle")), "bad moves alone": alone})


def _check_shaping(start: GameEnv, results: dict[str, Result]) -> None:
    for agent in start.game.team:
        returns = {name: sum(result.rewards[agent].values()) for name, result in results.items()}
        wins = [value for name, value in returns.items() if results[name].success]
        for name, value in returns.items():
            outscores = wins and not results[name].success and value > min(wins)
            _expect(not outscores, f"on {start.game_state.task.id}, a failure by {name!r} pays {agent} over a success")
