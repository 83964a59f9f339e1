"""What a policy is, and those that need no model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any, Literal

from marl_agents import background
from marl_envs import GameEnv, UsageError
from marl_envs.core.views import Messages

FinishReason = Literal["stop", "length", "overflow", "fault"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a model draws one role's replies. Nothing is taken from the model's own generation config."""

    temperature: float = 0.0
    """0 is greedy."""
    top_p: float = 1.0
    max_completion_length: int = 512
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    context_length: int | None = None
    """For a local model; by default its own."""
    timeout: float = 120.0
    """For a server: the seconds that one attempt may take."""
    retries: int = 3
    concurrency: int = 16

    def __post_init__(self) -> None:
        for name, valid in {
            "temperature": self.temperature >= 0,
            "top_p": 0 < self.top_p <= 1,
            "max_completion_length": self.max_completion_length >= 1,
            "context_length": self.context_length is None or self.context_length >= 2,
            "timeout": self.timeout > 0,
            "retries": self.retries >= 0,
            "concurrency": self.concurrency >= 1,
        }.items():
            if not valid:
                raise UsageError(f"{name} cannot be {getattr(self, name)}")


def with_memory(messages: Sequence[dict[str, Any]], memory: Sequence[str]) -> Messages:
    """A chat with recalled notes at the end of its system message."""
    if not memory:
        return tuple(messages)
    system, *rest = messages
    notes = (f"[memory] {note}" for note in memory)
    return ({**system, "content": "\n".join([system["content"], *notes])}, *rest)


@dataclass(frozen=True)
class Request:
    """One agent's turn in one episode."""

    env: GameEnv
    """A fork at this turn. Anything but the acting agent's view in it is cheating, which scripted players may do."""
    rng: Random
    """The episode's own randomness, so that a reply does not depend on what else is in the batch."""
    memory: tuple[str, ...] = ()
    """Recalled notes, which `observation` includes."""

    @property
    def agent(self) -> str:
        return self.env.agent_selection

    @cached_property
    def observation(self) -> dict[str, Any]:
        return {"messages": with_memory(self.env.observe(self.agent)["messages"], self.memory)}


@dataclass(frozen=True)
class Reply:
    """A move, or the reason that there is none: `overflow` fails the episode, and `fault` leaves it unscored."""

    text: str
    finish_reason: FinishReason = "stop"
    prompt_ids: tuple[int, ...] = ()
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    """Of `token_ids`, under the distribution that they were drawn from."""
    memory: tuple[str, ...] = ()
    """The notes that were recalled into the prompt."""


class Policy:
    """Maps a batch of observations to replies."""

    version: int = 0
    """How many updates the weights have had."""

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        raise NotImplementedError

    def room_for(self, requests: Sequence[Request]) -> int:
        """How many of the first `requests` to act on now, at least one. The rest are asked again later."""
        return len(requests)

    def check(self, request: Request) -> None:
        """Raise a `UsageError` if an episode could not even begin with this request."""

    def release(self) -> None:
        """Forget whatever was cached for the episodes that have just ended."""


class ScriptedPolicy(Policy):
    def __init__(self, name: str) -> None:
        self.name = name

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(request.env.scripted_action(self.name, request.rng)) for request in requests]


class AsyncPolicy(Policy):
    """A policy that waits more than it computes. It writes `aact`, and its batches run concurrently."""

    async def aact(self, request: Request) -> Reply:
        raise NotImplementedError

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return background.wait_for(background.gather([self.aact(request) for request in requests]))


class FunctionPolicy(Policy):
    """A user's function from one observation to one move."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        self.function = function

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [_move(self.function(request.observation)) for request in requests]


class AsyncFunctionPolicy(AsyncPolicy):
    """A user's `async` function. It most likely calls a service, so an error is a fault of that one episode."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        self.function = function

    async def aact(self, request: Request) -> Reply:
        try:
            move = await self.function(request.observation)
        except Exception as error:
            return Reply(f"{type(error).__name__}: {error}", "fault")
        return _move(move)


def as_policy(player: Any) -> Policy:
    """The policy for a scripted player's name, a `Policy` or its class, or a function from an observation to a move."""
    if isinstance(player, str):
        return ScriptedPolicy(player)
    if isinstance(player, type) and issubclass(player, Policy):
        return player()
    if isinstance(player, Policy):
        return player
    if callable(player):
        waits = any(map(inspect.iscoroutinefunction, (player, player.__call__)))
        return AsyncFunctionPolicy(player) if waits else FunctionPolicy(player)
    raise UsageError(f"a policy is a Policy or a function, not a {type(player).__name__}")


def _move(text: object) -> Reply:
    if not isinstance(text, str):
        raise UsageError(f"a policy function must return a str, not {type(text).__name__}")
    return Reply(text)
