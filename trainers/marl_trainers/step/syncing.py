"""`use_vllm`: rollouts from a vLLM to which TRL sends the full weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from peft import LoraConfig
from transformers import set_seed

from marl_agents import Policy
from marl_agents.policy import Reply, Request
from marl_agents.redaction import without_secrets
from marl_agents.token_server import InProcessPolicy
from marl_envs import UsageError
from marl_trainers.distributed import ranks
from marl_trainers.models.roster import Roster
from marl_trainers.models.servers import Server
from marl_trainers.models.serving import CONCURRENCY, Engine
from marl_trainers.settings.plan import Plan
from marl_trainers.step.trl_bridge import VLLM


class SyncedEngine(Engine):
    """vLLM holds one model, so the weights are sent again whenever the turn passes to a role with other weights."""

    def __init__(self, roster: Roster, plan: Plan) -> None:
        place, server = plan.place, None
        self._options: dict[str, Any] = {"mode": place.vllm_mode}
        if place.vllm_mode == "server":
            url = place.vllm_server_base_url or f"http://{place.vllm_server_host}:{place.vllm_server_port}"
            server = Server(url, roster, place)
            self._options |= {
                "server_base_url": url.rstrip("/"),
                "server_timeout": place.vllm_server_timeout,
                "group_port": place.vllm_group_port,
            }
        else:
            self._options |= {
                "enable_sleep_mode": place.vllm_enable_sleep_mode,
                "gpu_memory_utilization": place.vllm_gpu_memory_utilization,
                "model_impl": place.vllm_model_impl,
                "max_model_length": max(local.context_length for local in roster.local.values()),
                "max_num_seqs": CONCURRENCY,
                "trust_remote_code": plan.start.trust_remote_code,
            }
        super().__init__(roster, place, server)
        self._seed = plan.start.seed
        self._vllm: VLLM | None = None
        self._held: object = None
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        roster = self._roster
        if len(roster.bases) > 1:
            raise UsageError("use_vllm holds one model, so all trained and frozen roles must start from the same one")
        if self._server is None and not roster.bases[0].model.name_or_path:
            raise UsageError("use_vllm starts from a model's files; save this model, and name its folder")
        if self._server is not None and ranks.count() > 1 and len(set(map(self._weights_of, roster.local))) > 1:
            raise UsageError(
                "processes that share one vLLM server cannot each send it another role's weights; "
                "set vllm_mode=colocate, or use rollout_server"
            )
        for config in roster.weights.model.peft_config.values() if roster.weights.adapters else ():
            # TRL would leave out a saved module without a word, since it looks only under the adapter `default`.
            extras = ("lora_bias", "modules_to_save", "trainable_token_indices")
            if not isinstance(config, LoraConfig) or any(getattr(config, name) for name in extras):
                raise UsageError(f"use_vllm merges adapters, so they must be LoRA with none of {', '.join(extras)}")

    @contextmanager
    def _serving(self) -> Iterator[Mapping[str, Policy]]:
        roster, vllm = self._roster, self._started()
        policies: dict[str, Policy] = {}
        for role, local in roster.local.items():
            policy = self._server.policies[role] if self._server else InProcessPolicy(local, vllm.generate)
            policies[role] = _Prepared(policy, partial(self._send, vllm, role))
        with vllm.awake():
            self._held = None
            with ranks.together():  # only the first process sends to a server, and the others must wait for it
                self._send(vllm, next(iter(roster.local)))
            yield policies

    def _started(self) -> VLLM:
        if self._vllm is None:
            with _one_line("start using"):
                self._vllm = VLLM.started(self._roster.bases[0].model, self._options)
            set_seed(self._seed + ranks.rank())  # vLLM has seeded every generator with a number of its own
            for policy in self._server.policies.values() if self._server else ():
                policy.model = self._vllm.served_model
        return self._vllm

    def _weights_of(self, role: str) -> object:
        """Equal for roles that play on the same weights."""
        weights = self._roster.weights.of(role)
        return weights, weights.adapters.get(role), role in self._roster.frozen

    def _send(self, vllm: VLLM, role: str) -> None:
        if self._held != self._weights_of(role):
            weights = self._roster.weights.of(role)
            with weights.use(role, at_start=role in self._roster.frozen), _one_line("send the weights to"):
                vllm.load(weights.model)
            self._held = self._weights_of(role)


class _Prepared(Policy):
    """A `policy` that calls `prepare` before each batch."""

    def __init__(self, policy: Policy, prepare: Callable[[], None]) -> None:
        self._policy, self._prepare = policy, prepare

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        self._prepare()
        return self._policy.act(requests)


@contextmanager
def _one_line(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TRL's client raises a bare `Exception`
        raise UsageError(f"cannot {action} vLLM: {without_secrets(' '.join(str(error).split()))}") from error
