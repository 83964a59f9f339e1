"""What several test files use: public data, small models, a user's own game and a loopback chat server."""

import contextlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
OWN_GAME = f"{ROOT / 'docs' / 'examples' / 'relay.py'}:Relay"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REWRITING = (  # like a template that drops earlier thinking, it shortens all replies but the last
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content if m.role != 'assistant' or loop.last else m.content[-3:] }}"
    "<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# Python runs this at the start of every process, the verifier's workers included.
WITHOUT_UNIX = """
import os, signal, sys
import psutil  # its Linux half needs `resource`; its Windows half does not

sys.modules["resource"] = None
for module, names in ((signal, ("SIGALRM", "alarm", "setitimer")), (os, ("fork",))):
    for name in names:
        vars(module).pop(name, None)
"""


def public(path):
    if not (DATA / path).exists():
        pytest.skip(f"the public data set {path} is not in ../shared/data")
    return DATA / path


def finish(env, name="expert", **by_role):
    while env.result is None:
        env.step(env.scripted_action(by_role.get(env.game_state.role, name)))
    return env.result


def success_rate(env, name, count=200, **by_role):
    wins = 0
    for position in range(count):
        env.reset(seed=position, options={"task": position % len(env.tasks)})
        wins += finish(env, name, **by_role).success
    return wins / count


def small_model(tokenizer, kind="llama", seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
    if kind != "gpt2":
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": tokenizer.pad_token_id}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.2, **ids, **shape | changes)
    return AutoModelForCausalLM.from_config(config).eval()


def has_kernels(dtype):
    from marl_agents.local.kernels import build

    return build.instructions(dtype) is not None and shutil.which("cc") is not None


def team(model, tokenizer, **sampling):
    from marl_agents import Sampling
    from marl_agents.local.policy import LocalPolicy

    settings = Sampling(**{"max_completion_length": 6} | sampling)
    return {role: LocalPolicy(model, tokenizer, settings) for role in ("meta_thinker", "reasoner")}


def short_games(positions):
    from marl_agents.rollouts import started
    from marl_envs import make

    return started(make("math_hier-v0", level=0, max_turns=6), positions)


def count_tokens(model):
    """A list that grows by the number of tokens in each forward pass."""
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


def plain_logprobs(model, turn, temperature=1.0):
    """One turn, one ordinary forward pass: the reference for everything that is shared, cached or packed."""
    import torch

    logits = model(input_ids=torch.tensor([turn.prompt_ids + turn.token_ids])).logits[0, len(turn.prompt_ids) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(turn.token_ids)), turn.token_ids]


def same_weights(first, second):
    """Whether the models of two trainers are equal, bit for bit."""
    import torch

    return all(map(torch.equal, first.model.parameters(), second.model.parameters()))


def gradient(model):
    """The whole gradient as one vector. The model is left with none."""
    import torch

    flat = torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad])
    model.zero_grad()
    return flat


def completion(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


@contextlib.contextmanager
def chat_server(answer):
    """Yields a policy spec. `answer(body)` gives a status and a JSON body, or None to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            response = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if response is not None:
                payload = json.dumps(response[1]).encode()
                with contextlib.suppress(ConnectionError):
                    self.send_response(response[0])
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(payload)))
                    self.send_header("retry-after-ms", "1")
                    self.end_headers()
                    self.wfile.write(payload)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with on_loopback(Handler, Server) as url:
        yield f"openai:mock@{url}/v1"


@contextlib.contextmanager
def on_loopback(handler, kind=ThreadingHTTPServer):
    """The URL of a server that runs in a thread until the block ends."""
    with kind(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def made_up(*moves, name, success=True, **returns):
    """An episode from (agent, token count) pairs and each agent's return, which the last turn pays."""
    from marl_agents import Episode, Turn
    from marl_envs import Result

    rewards = {agent: {"outcome": value} for agent, value in returns.items()}
    turns = [
        Turn(
            id=f"{name}/{index}", parent=f"{name}/{index - 1}" if index else None, index=index, agent=agent,
            context_id=0, text="", rewards=rewards if index == len(moves) - 1 else {}, state_key=f"{name}/{index}",
            finish_reason="stop", parse_error=None, policy_version=0, trained=True, token_ids=(1,) * tokens,
        )
        for index, (agent, tokens) in enumerate(moves)
    ]  # fmt: skip
    result = Result(success, float(success), rewards, {}, "")
    return Episode(env_id="", options={}, task_id="", turns=tuple(turns), result=result, instructions={}, events=())
