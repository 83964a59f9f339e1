"""Rollouts from vLLM's server. The protocol is that of vLLM 0.35.0."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import openai

from marl_agents import Episode, Policy, rollout
from marl_agents.local.scoring import Scorer
from marl_agents.memory import remembering
from marl_agents.remote import client_options
from marl_agents.rollouts import started
from marl_agents.server_errors import MALFORMED
from marl_agents.specs import make_sampling
from marl_agents.token_server import PLAIN_SAMPLING, TokenPolicy
from marl_envs import UsageError
from marl_trainers.distributed import ranks
from marl_trainers.models.roster import Roster
from marl_trainers.settings.plan import Part

_CONCURRENCY = 256
_COMPARED_TURNS = 16
_MAX_GAP = 0.3  # nats a token: far more than rounding explains
_TOP_TOKENS = 5


class RolloutServer:
    """Trained and frozen roles play on the server, each with its own adapter. The server holds the base."""

    def __init__(self, roster: Roster, place: Part) -> None:
        if not roster.weights.adapters:
            raise UsageError("rollout_server reloads adapters and cannot take full weights; set weights=lora")
        if roster.bases[0].is_nano:
            raise UsageError("rollout_server cannot hold a nano made on the spot; give it and the run one model folder")
        url = place.rollout_server
        self._url, self._roster, self._place = url, roster, place
        self._policies: dict[str, TokenPolicy] = {}
        for role, local in roster.local.items():
            sampling = make_sampling(asdict(local.sampling) | {"concurrency": _CONCURRENCY} | place.server_kwargs)
            self._policies[role] = TokenPolicy(local, url, sampling)
        self._client = openai.OpenAI(**client_options(url, sampling))

    def check(self) -> None:
        """Before a run spends any time: the server must take our adapters, and sample as the loss assumes."""
        roster = self._roster
        with self.players() as players, ranks.together():
            self._check_context()
            if any(policy.sampling.temperature not in (0, 1) for policy in self._policies.values()):
                self._check_temperature()
            episodes = rollout(started(roster.env, [0]) * 4, players)
            if all(episode.fault for episode in episodes):
                raise UsageError(f"cannot play an episode on {self._url}: {episodes[0].fault}")
            self.compare(episodes)

    @contextmanager
    def players(self) -> Iterator[dict[str, Policy]]:
        """Every role's policy, on the weights as they are now. Afterwards the server is as it was before."""
        roster = self._roster
        with ExitStack() as stack:
            for role, name in ranks.from_first(lambda: self._load(stack)).items():
                self._policies[role].model, self._policies[role].version = name, roster.local[role].version
            yield roster.sampled | remembering(self._policies, roster.memories)

    def compare(self, episodes: Iterable[Episode]) -> None:
        """Importance weights mend another engine's rounding. They must not hide another model."""
        turns = {turn.id: turn for episode in episodes for turn in episode.turns}.values()
        for role, local in self._roster.local.items():
            compared = [turn for turn in turns if turn.role == role][:_COMPARED_TURNS]
            if not compared or not local.sampling.temperature:
                continue
            scorer = Scorer(local.model, local.sampling.temperature, self._place.micro_batch_tokens)
            with local.in_use():
                ours = [value for row in scorer.logprobs(compared) for value in row.tolist()]
            theirs = [value for turn in compared for value in turn.logprobs]
            gap = fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True))
            if gap > _MAX_GAP:
                raise UsageError(
                    f"the log-probabilities of {role} from {self._url} are {gap:.2f} a token from the trainer's; "
                    "serve the model that is trained, with --logprobs-mode processed_logprobs"
                )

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
                with self._asking(
                    "load an adapter (it needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and the run folder)"
                ):
                    self._client.post("/load_lora_adapter", body=body, cast_to=str)
                stack.callback(self._unload, name)
            names[role] = name
        return names

    def _unload(self, name: str) -> None:
        with suppress(openai.OpenAIError):  # the episodes stand, and a server that is down fails the next load
            self._client.post("/unload_lora_adapter", body={"lora_name": name}, cast_to=str)

    def _check_context(self) -> None:
        with self._asking("list its models"):
            models: Any = self._client.get("/models", cast_to=object)
            theirs = int(models["data"][0]["max_model_len"])
        if theirs < (ours := max(local.context_length for local in self._roster.local.values())):
            raise UsageError(f"{self._url} takes {theirs} tokens and the run {ours}; set context_length={theirs}")

    def _check_temperature(self) -> None:
        """By default vLLM reports log-probabilities without the temperature. Doubling it must halve their spread."""
        policy, spreads = next(iter(self._policies.values())), []
        (prompt,) = policy.local.codec.prompts([({"role": "user", "content": "?"},)])
        body = {"model": policy.model, "prompt": prompt, "max_tokens": 1, "logprobs": _TOP_TOKENS, **PLAIN_SAMPLING}
        for temperature in (1.0, 2.0):
            with self._asking("give log-probabilities"):
                heated = body | {"temperature": temperature, "return_tokens_as_token_ids": True}
                response: Any = self._client.post("/completions", body=heated, cast_to=object)
                top = sorted(response["choices"][0]["logprobs"]["top_logprobs"][0].values())
                spreads.append(top[-1] - top[-_TOP_TOKENS])
        if spreads[1] > 0.75 * spreads[0]:
            raise UsageError(
                f"the log-probabilities from {self._url} leave out the temperature; "
                "start it with --logprobs-mode processed_logprobs, or set temperature=1"
            )

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        try:
            yield
        except (openai.OpenAIError, *MALFORMED) as error:
            raise UsageError(f"the rollout_server {self._url} did not {what}: {' '.join(str(error).split())}") from None
