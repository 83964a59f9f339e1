"""From a policy's name to the policy."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marl_agents.human import HumanPolicy
from marl_agents.memory import Memory, MemorySettings, Remembering
from marl_agents.policy import Policy, Sampling, ScriptedPolicy, as_policy
from marl_agents.redaction import without_secrets
from marl_agents.settings import called_with
from marl_agents.teams import Team, find_team
from marl_envs import GameEnv, UsageError
from marl_envs.errors import require, unknown
from marl_envs.usercode import is_file_spec, load_object

if TYPE_CHECKING:
    from marl_agents.local.models import ModelShelf

Spec = str | Policy | Callable[[dict[str, Any]], str | Awaitable[str]]


def check_roles(env: GameEnv, roles: Mapping[str, Any]) -> None:
    for role in roles:
        if role not in env.roles:
            raise unknown("role", role, env.roles)


def make_sampling(settings: Mapping[str, Any]) -> Sampling:
    return called_with(Sampling, settings, "sampling setting")


def load_policies(
    env: GameEnv,
    default: Spec | None = None,
    by_role: Mapping[str, Spec] | None = None,
    *,
    sampling: Mapping[str, Any] | None = None,
    roles: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, Policy]:
    """A policy for every role of `env`.

    Args:
        default: Plays the solving roles that `by_role` leaves out. Supporting roles are then the scripted expert.
        by_role: A spec is a scripted player's name, `human`, `openai:MODEL@URL`, `file.py:name`, a run folder, a
            Hugging Face id or folder, a `Policy`, or a function from an observation to a move.
        sampling: Fields of `Sampling`, for all roles.
        roles: Fields of `Sampling`, by role.
    """
    by_role, roles = by_role or {}, roles or {}
    check_roles(env, {**by_role, **roles})
    loader = PolicyLoader(env)
    policies = {}
    for role in env.roles:
        spec = by_role.get(role, "expert" if role in env.game.supporting else default)
        if spec is None:
            raise UsageError(f"no policy plays {role}; name one for it, or one for all roles")
        policies[role] = loader.load(spec, role, {**(sampling or {}), **roles.get(role, {})})
    return policies


class PolicyLoader:
    """Loads policies for one environment, keeping one copy of each model."""

    def __init__(self, env: GameEnv) -> None:
        self._scripted = env.scripted_players
        self._shelf: ModelShelf | None = None

    def load(self, spec: Spec, role: str, settings: Mapping[str, Any]) -> Policy:
        sampling = make_sampling(settings)
        if not isinstance(spec, str):
            return as_policy(spec)
        if spec in self._scripted:
            return ScriptedPolicy(spec)
        if spec == "human":
            return HumanPolicy()
        if spec.startswith("openai:"):
            from marl_agents.server import ServerPolicy

            return ServerPolicy(spec, sampling)
        if is_file_spec(spec):
            return as_policy(load_object(spec))
        if team := find_team(spec):
            return self._member(team, role, settings)
        if "/" not in spec and not Path(spec).is_dir():
            others = ("human", "openai:MODEL@URL", "file.py:name", "a run or model folder", "a hub id (OWNER/NAME)")
            raise UsageError(
                f"unknown policy {without_secrets(spec)!r}; choose from {', '.join(self._scripted + others)}"
            )
        return self._local(spec, None, sampling)

    def _member(self, team: Team, role: str, settings: Mapping[str, Any]) -> Policy:
        if role not in team.members:
            raise UsageError(f"{team.folder} has no {role}; it holds {', '.join(team.members)} for {team.env_id}")
        member = team.members[role]
        if member.model is not None:
            adapter = member.adapter and team.locate(member.adapter)
            sampling = make_sampling({**member.sampling, **settings})
            policy = self._local(team.locate(member.model), adapter, sampling, **team.base_options(member))
            if member.memory is None:
                return policy
            return Remembering(policy, Memory(MemorySettings()).load(Path(team.locate(member.memory))))
        # A folder from someone else must not be able to run code, or send prompts and a key to a server.
        if member.policy not in self._scripted:
            played_by = member.policy or "a Python object"
            raise UsageError(f"in {team.folder}, {role} was played by {played_by}; name it with --policy {role}=SPEC")
        return ScriptedPolicy(member.policy)

    def _local(self, model: str, adapter: str | None, sampling: Sampling, revision: str | None = None) -> Policy:
        require("torch", "train", f"the local model {model}")
        require("peft", "train", f"the local model {model}")
        from marl_agents.local.models import ModelShelf

        self._shelf = self._shelf or ModelShelf()
        return self._shelf.policy(model, adapter, sampling, revision)
