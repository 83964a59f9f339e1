"""Stand-ins for vLLM 0.35.0. They run a real model, on the weights that they were really sent."""

import contextlib
import json
import math
import queue
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from unittest import mock

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, set_seed

from support import on_loopback, small_model

SMALL = {
    "weights": "lora", "per_device_train_batch_size": 4, "max_completion_length": 2, "learning_rate": 0.03,
    "server_kwargs": {"concurrency": 4, "retries": 0},
}  # fmt: skip


@torch.no_grad()
def complete(model, body, raw=False, noise=0.0):
    generator, ids, scores = torch.Generator().manual_seed(body.get("seed", 0)), [], []
    while len(ids) < body["max_tokens"] and not (ids and ids[-1] in body.get("stop_token_ids", ())):
        logits = model(torch.tensor([body["prompt"] + ids])).logits[0, -1]
        logits = logits + noise * torch.arange(len(logits)).sin()
        scaled = logits / body["temperature"]
        if top_k := body.get("top_k", 3):  # as a model's generation config would set it
            scaled[scaled < scaled.topk(top_k).values[-1]] = -math.inf
        ids.append(torch.multinomial(scaled.softmax(-1), 1, generator=generator).item())
        scores.append((logits if raw else scaled).log_softmax(-1))
    top = [
        {f"token_id:{id}": row[id].item() for id in (sampled, *row.topk(body["logprobs"]).indices.tolist())}
        for sampled, row in zip(ids, scores, strict=True)
    ]
    logprobs = {
        "token_logprobs": [row[id].item() for id, row in zip(ids, scores, strict=True)],
        "top_logprobs": top,
    }
    given = {"token_ids": ids, "prompt_token_ids": body["prompt"]} if body.get("return_token_ids") else {}
    reason = "stop" if ids[-1] in body.get("stop_token_ids", ()) else "length"
    return {"text": "not to be read", "finish_reason": reason, "logprobs": logprobs, **given}


class AdapterServer:
    """The routes that we use, as a server with `--enable-lora` answers them."""

    def __init__(self, tokenizer, *, raw=False, noise=0.0, max_model_len=512, reloads=True, **model):
        self.base, self.model = small_model(tokenizer, **model), None
        self.raw, self.noise, self.max_model_len, self.reloads = raw, noise, max_model_len, reloads
        self.loaded, self.ever_loaded = {}, []
        self.tamper = lambda response: (200, response)

    def answer(self, path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "base", "max_model_len": self.max_model_len}]}
        if path == "/v1/load_lora_adapter" and self.reloads:
            self.loaded[body["lora_name"]] = label = f"adapter{len(self.ever_loaded)}"
            self.ever_loaded.append((body["lora_name"], body["lora_path"]))
            if self.model is None:
                self.model = PeftModel.from_pretrained(self.base, body["lora_path"], label)
            else:
                self.model.load_adapter(body["lora_path"], label)
            return 200, "Success"
        if path == "/v1/unload_lora_adapter":
            del self.loaded[body["lora_name"]]
            return 200, "Success"
        if path == "/v1/completions" and body["model"] in self.loaded:
            if self.model.active_adapter != self.loaded[body["model"]]:
                self.model.set_adapter(self.loaded[body["model"]])
            return self.tamper({"choices": [complete(self.model, body, self.raw, self.noise)]})
        return 404, {"detail": "Not Found"}


@contextlib.contextmanager
def serving(engine):
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            with lock:
                status, answer = engine.answer(self.path, body)
            payload = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
            self.send_response(status)
            if not isinstance(answer, str):
                self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        do_GET = do_POST

        def log_message(self, *args):
            pass

    with on_loopback(Handler) as url:
        yield url


class Receiver:
    """A model that takes full weights. It draws nothing with some of them missing, or with the cache of others."""

    def __init__(self, model):
        self.model, self.syncs = model, 0
        self.missing, self.stale_cache = set(), False

    def load_weights(self, weights):
        for name, weight in weights:
            self.model.get_parameter(name).data.copy_(weight)
            self.missing.discard(name)
        self.stale_cache = True

    def reset_prefix_cache(self):
        self.stale_cache, self.syncs = False, self.syncs + 1

    def complete(self, body):
        assert not self.missing and not self.stale_cache
        return complete(self.model, body)


class LLM(Receiver):
    """`vllm.LLM`, as TRL and we call it."""

    def __init__(self, model, **options):
        super().__init__(AutoModelForCausalLM.from_pretrained(model))
        set_seed(options["seed"])
        self.options, self.asleep, self.wakings = options, False, 0
        worker = SimpleNamespace(model_runner=SimpleNamespace(model=self))
        self.llm_engine = SimpleNamespace(model_executor=SimpleNamespace(driver_worker=worker))

    def sleep(self, level):
        assert self.options["enable_sleep_mode"] and not self.asleep and level == 2
        self.asleep, self.missing = True, set(dict(self.model.named_parameters()))

    def wake_up(self):
        assert self.asleep
        self.asleep, self.wakings = False, self.wakings + 1

    def load_weights(self, weights):
        assert not self.asleep
        super().load_weights(weights)

    def generate(self, prompts, sampling_params, use_tqdm):
        assert not self.asleep
        outputs = []
        for prompt, fields in zip(prompts, sampling_params, strict=True):
            assert len(prompt["prompt_token_ids"]) + fields["max_tokens"] <= self.options["max_model_len"]
            choice = self.complete({"prompt": prompt["prompt_token_ids"], "top_k": 0, "return_token_ids": 1, **fields})
            drawn = zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
            rows = [{token: SimpleNamespace(logprob=logprob)} for token, logprob in drawn]
            outputs.append(SimpleNamespace(outputs=[SimpleNamespace(token_ids=choice["token_ids"], logprobs=rows)]))
        return outputs


class WeightServer(Receiver):
    """The routes that TRL's client and we use, as a server with `--weight-transfer-config` answers them."""

    def __init__(self, model):
        super().__init__(model)
        self.broadcast, self.up = queue.Queue(), True

    def answer(self, path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "base", "max_model_len": 512}]}
        if path == "/update_weights":
            self.load_weights((name, self.broadcast.get(timeout=30)) for name in body["update_info"]["names"])
        elif path == "/reset_prefix_cache":
            self.reset_prefix_cache()
        elif path == "/v1/completions" and body["model"] == "base":
            return 200, {"choices": [self.complete(body)]}
        elif path not in ("/health", "/start_weight_update", "/finish_weight_update") or not self.up:
            return 404, {"detail": "Not Found"}
        return 200, {}


@contextlib.contextmanager
def installed(server=None):
    """Let TRL's own code find vLLM, with a queue to the `server` in place of NCCL. Yields each `LLM` that it starts."""
    started = []

    def start(**options):
        started.append(LLM(**options))
        return started[-1]

    def broadcast(iterator, **_):
        for _, weight in iterator:
            server.broadcast.put(weight.clone())

    found = {"create": True, "is_vllm_available": lambda **_: True}
    nccl = {"_HAS_STATEFUL_TRAINER_ENGINE": True, "packed_nccl_broadcast_producer": broadcast}
    with (
        mock.patch.multiple("trl.generation.vllm_generation", LLM=start, SamplingParams=dict, **found),
        mock.patch.multiple("trl.generation.vllm_client", **nccl, **found),
        mock.patch("trl.generation.vllm_client.VLLMClient.init_communicator"),
        mock.patch.dict("marl_trainers.step.trl_bridge.VLLM._started"),
        mock.patch.dict("os.environ"),  # TRL sets RANK and its like
    ):
        yield started
