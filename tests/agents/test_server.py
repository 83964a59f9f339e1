import socket
import threading
import time

import pytest

from marl_agents import evaluate, load_policies
from marl_envs import UsageError, make
from marl_envs.core.moves import parse_move
from support import chat_server, completion

RIGHT = completion("\\boxed{1}")
FULL_CACHE = 500, {"error": {"message": "Context size has been exceeded."}}


def run(answer, tasks=8, **sampling):
    env = make("math_hier-v0", solo=True, data=[{"question": f"task {n}", "answer": 1} for n in range(tasks)])
    with chat_server(answer) as spec:
        return evaluate(env, load_policies(env, spec, sampling={"retries": 1} | sampling))


def number(body):
    return int(body["messages"][-1]["content"].split()[-1])


def test_requests_run_concurrently_with_their_settings():
    together, bodies = threading.Barrier(8, timeout=10), []

    def answer(body):
        bodies.append(body)
        together.wait()
        return RIGHT

    assert run(answer, temperature=0.5, max_completion_length=9).summary()["success"] == 1
    assert {(body["model"], body["temperature"], body["max_tokens"]) for body in bodies} == {("mock", 0.5, 9)}


@pytest.mark.parametrize("failure", [(500, {}), (429, {}), None], ids=["error", "rate limit", "dropped"])
def test_a_passing_failure_is_retried(failure):
    seen = set()

    def answer(body):
        return RIGHT if number(body) in seen else seen.add(number(body)) or failure

    summary = run(answer).summary()
    assert (summary["success"], summary["faults"]) == (1, 0)


@pytest.mark.parametrize(
    "failure", [(500, {}), (400, {}), (200, {"choices": []}), (200, "text"), FULL_CACHE, None, "slow"], ids=str
)
def test_a_fault_is_counted_apart_and_not_scored(failure):
    def answer(body):
        if number(body) < 2 and failure == "slow":
            time.sleep(3)
        return failure if number(body) < 2 and failure != "slow" else RIGHT

    summary = run(answer, timeout=1, retries=0).summary()
    assert (summary["episodes"], summary["faults"], summary["success"]) == (6, 2, 1)


def test_a_cut_off_reply_is_an_ordinary_move():
    (episode,) = run(lambda _: completion("\\boxed{1} and", "length"), tasks=1).episodes
    assert episode.result.success and episode.turns[0].finish_reason == "length"


def test_native_tool_calls_are_accepted():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    (episode,) = run(lambda _: completion(None, "tool_calls", tool_calls=[call]), tasks=1).episodes
    assert [(call.name, call.arguments) for call in parse_move(episode.turns[0].text).calls] == [("f", {"a": 1})]


@pytest.mark.parametrize("renders_tools", [True, False])
def test_llama_cpp_samples_plainly_and_gets_tools_in_a_form_that_its_template_shows(renders_tools):
    def answer(body):
        if "max_tokens" not in body:  # /apply-template
            return 200, {"prompt": str(body["tools"]) if renders_tools else "?"}
        bodies.append(body)
        return 200, completion("plain" if body.get("top_k") == 0 else "cut")[1] | {"timings": {}}

    env, bodies = make("deep_research-v0", level=0, solo=True, max_turns=3), []
    with chat_server(answer) as spec:
        (episode,) = evaluate(env, load_policies(env, spec, sampling={"temperature": 0.7}), 1).episodes
    assert {turn.text for turn in episode.turns} == {"plain"} and len(bodies) == len(episode.turns) + 1
    assert (bodies[-1]["top_p"], bodies[-1]["min_p"]) == (1, 0) and "top_k" not in bodies[0]
    assert ("tools" in bodies[-1]) == renders_tools
    assert ('"parameters"' in bodies[-1]["messages"][0]["content"]) != renders_tools


def test_an_overflow_fails_the_episode_unless_it_is_the_first_prompt(env):
    too_long = 400, {"error": {"message": "This model's maximum context length is 8 tokens"}}
    with chat_server(lambda body: too_long if len(body["messages"]) > 2 else completion("more")) as spec:
        summary = evaluate(env, load_policies(env, spec), 3).summary()
    assert (summary["success"], summary["overflows"], summary["faults"]) == (0, 3, 0)
    with pytest.raises(UsageError, match="first prompt"):
        run(lambda _: too_long)


def test_a_server_that_never_answered_stops_the_run(env):
    with pytest.raises(UsageError, match=r"cannot use mock at .*no such model"):
        run(lambda _: (404, {"error": {"message": "no such model"}}))
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound but not listening
        spec = f"openai:m@http://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(UsageError, match="Connection error"):
            evaluate(env, load_policies(env, spec, sampling={"retries": 0}), 100)
