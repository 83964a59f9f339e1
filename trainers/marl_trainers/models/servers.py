"""vLLM's server, and `rollout_server`: the set-up in which it reloads adapters."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import openai

from marl_agents import Policy
from marl_agents.redaction import without_secrets
from marl_agents.remote import client_options
from marl_agents.server_errors import MALFORMED
from marl_agents.specs import make_sampling
from marl_agents.token_server import PLAIN_SAMPLING, TokenPolicy
from marl_envs import UsageError
from marl_trainers.distributed import ranks
from marl_trainers.models.roster import Roster
from marl_trainers.models.serving import CONCURRENCY, Engine
from marl_trainers.settings.plan import Part

_TOP_TOKENS = 5


class Server:
    """vLLM's server at `url`, with a policy there for each role that is on the run's weights."""

    def __init__(self, url: str, roster: Roster, place: Part) -> None:
        self.url = without_secrets(url)
        self.policies: dict[str, TokenPolicy] = {}
        for role, local in roster.local.items():
            sampling = make_sampling(asdict(local.sampling) | {"concurrency": CONCURRENCY} | place.server_kwargs)
            self.policies[role] = TokenPolicy(local, url, sampling)
        self.client = openai.OpenAI(**client_options(url, sampling))

    def check(self) -> None:
        """Raise a `UsageError` if the server's flags do not suit the run."""
        self._check_context()
        if any(policy.sampling.temperature not in (0, 1) for policy in self.policies.values()):
            self._check_temperature()

    def _check_context(self) -> None:
        with self.asking("list its models"):
            models: Any = self.client.get("/models", cast_to=object)
            theirs = int(models["data"][0]["max_model_len"])
        ours = max(policy.local.context_length for policy in self.policies.values())
        if theirs < ours:
            raise UsageError(f"{self.url} takes {theirs} tokens and the run {ours}; set context_length={theirs}")

    def _check_temperature(self) -> None:
        """By default vLLM reports log-probabilities without the temperature. Doubling it must halve their spread."""
        policy, spreads = next(iter(self.policies.values())), []
        (prompt,) = policy.local.codec.prompts([({"role": "user", "content": "?"},)])
        body = {"model": policy.model, "prompt": prompt, "max_tokens": 1, "logprobs": _TOP_TOKENS, **PLAIN_SAMPLING}
        for temperature in (1.0, 2.0):
            with self.asking("give log-probabilities"):
                heated = body | {"temperature": temperature, "return_tokens_as_token_ids": True}
                response: Any = self.client.post("/completions", body=heated, cast_to=object)
                top = sorted(response["choices"][0]["logprobs"]["top_logprobs"][0].values())
                spreads.append(top[-1] - top[-_TOP_TOKENS])
        if spreads[1] > 0.75 * spreads[0]:
            raise UsageError(
                f"the log-probabilities from {self.url} leave out the temperature; "
                "start it with --logprobs-mode processed_logprobs, or set temperature=1"
            )

    @contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Turn a failed request into one line, which says `what` the server did not do."""
        try:
            yield
        except (openai.OpenAIError, *MALFORMED) as error:
            raise UsageError(f"the server at {self.url} did not {what}: {' '.join(str(error).split())}") from None


class RolloutServer(Engine):
    """The server holds the base, and loads each role's adapter from the run folder. It is left as it was found."""

    _server: Server

    def __init__(self, roster: Roster, place: Part) -> None:
        if not roster.weights.adapters:
            raise UsageError(
                "rollout_server reloads adapters and cannot take full weights; set weights=lora, or use_vllm=true"
            )
        super().__init__(roster, place, Server(place.rollout_server, roster, place))

    @contextmanager
    def _serving(self) -> Iterator[Mapping[str, Policy]]:
        with ExitStack() as stack:
            for role, name in ranks.from_first(lambda: self._load(stack)).items():
                self._server.policies[role].model = name
            yield self._server.policies

    def _load(self, stack: ExitStack) -> dict[str, str]:
        """The name of each role's adapter. Names and paths are never reused, since they key the prefix cache."""
        roster, tag = self._roster, uuid.uuid4().hex[:12]
        folder = Path(self._place.output_dir).resolve() / f".partial-served-{tag}"  # a resume clears what a kill left
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        names: dict[str, str] = {}
        for role in roster.local:
            adapter, when = roster.weights.adapters[role], "start" if role in roster.frozen else "now"
            name = f"marl-{tag}-{when}-{adapter}"
            if name not in names.values():
                with (weights := roster.weights.of(role)).use(role, at_start=role in roster.frozen):
                    weights.model.save_pretrained(
                        folder / when, selected_adapters=[adapter], save_embedding_layers=False
                    )
                # With `load_inplace`, a request that is sent again after a time-out does no harm.
                body = {"lora_name": name, "lora_path": str(folder / when / adapter), "load_inplace": True}
                with self._server.asking(
                    "load an adapter (it needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and the run folder)"
                ):
                    self._server.client.post("/load_lora_adapter", body=body, cast_to=str)
                stack.callback(self._unload, name)
            names[role] = name
        return names

    def _unload(self, name: str) -> None:
        with suppress(openai.OpenAIError):  # the episodes stand, and a server that is down fails the next load
            self._server.client.post("/unload_lora_adapter", body={"lora_name": name}, cast_to=str)
