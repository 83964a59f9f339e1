import contextlib
import json
import socket
import threading
import time

import pytest

from marl_agents import evaluate, load_policies
from marl_agents.remote import key_for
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
            time.sleep(1.5)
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
            return 200, {"prompt": str(body.get("tools")) if renders_tools else "?"}
        bodies.append(body)
        return 200, completion("plain" if body.get("top_k") == 0 else "cut")[1] | {"timings": {}}

    env, bodies = make("deep_research-v0", level=0, solo=True, max_turns=3), []
    with chat_server(answer) as spec:
        (episode,) = evaluate(env, load_policies(env, spec, sampling={"temperature": 0.7}), 1).episodes
    assert {turn.text for turn in episode.turns} == {"plain"} and len(bodies) == len(episode.turns) + 1
    assert (bodies[-1]["top_p"], bodies[-1]["min_p"]) == (1, 0) and "top_k" not in bodies[0]
    assert ("tools" in bodies[-1]) == renders_tools
    assert ('"parameters"' in bodies[-1]["messages"][0]["content"]) != renders_tools


def test_an_overflow_fails_the_episode_unless_no_first_prompt_fits(env):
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


def refusal(status, message, **more):
    return status, {"error": {"message": message, **more}}


def counted(response, tokens):
    return response[0], response[1] | {"usage": {"prompt_tokens": tokens}}


def play(answer, env, **sampling):
    with chat_server(answer) as spec:
        return evaluate(env, load_policies(env, spec, sampling=sampling), 1).episodes[0]


@pytest.mark.parametrize(
    "failure",
    [
        refusal(429, "Too many tokens for this minute's context window."),
        refusal(413, "Too many tokens.", code="rate_limit_exceeded"),
        refusal(400, "The prompt was blocked.", code="content_filter"),
        completion("\\boxed{1}", "content_filter"),
        completion(None),
        completion(" \n"),
    ],
    ids=["rate limit", "rate limit as 413", "filtered prompt", "filtered reply", "null", "blank"],
)
def test_what_is_not_the_model_s_doing_is_a_fault_even_when_it_lasts(failure):
    summary = run(lambda _: failure, tasks=2, retries=0).summary()
    assert (summary["episodes"], summary["faults"]) == (0, 2)


def test_a_limit_spent_on_hidden_thinking_is_the_model_s_failure():
    assert run(lambda _: completion(None, "length"), tasks=1).summary()["success"] == 0


@pytest.mark.parametrize(
    "failure",
    [
        refusal(500, "error parsing tool call: raw='{ context size', err=unexpected end of JSON input"),
        refusal(500, "Failed to parse tool call arguments as JSON: parse error at line 1"),
        refusal(400, "Failed to call a function.", code="tool_use_failed"),
    ],
    ids=["Ollama", "llama.cpp", "Groq"],
)
def test_a_call_that_the_server_cannot_parse_is_a_bad_move_with_no_second_try(failure):
    asked = []
    episode = play(lambda body: asked.append(body) or failure, make("toolbench-v0", level=0, solo=True, max_turns=2))
    assert not episode.result.success and all(turn.parse_error for turn in episode.turns) and len(asked) == 2


@pytest.mark.parametrize("failure", [refusal(429, "Quota.", code="insufficient_quota"), refusal(402, "Pay.")], ids=str)
def test_running_out_of_credit_stops_the_run_and_keeps_what_was_played(failure):
    env, kept = make("math_hier-v0", solo=True, data=[{"question": f"task {n}", "answer": 1} for n in range(2)]), []

    def answer(body):
        while number(body) and not kept:
            time.sleep(0.01)
        return failure if number(body) else RIGHT

    with chat_server(answer) as spec, pytest.raises(UsageError, match="cannot use mock"):
        evaluate(env, load_policies(env, spec), on_episode=kept.append)
    assert [episode.result.success for episode in kept] == [True]


def test_one_overlong_task_fails_alone(caplog):
    summary = run(lambda body: RIGHT if number(body) else refusal(400, "prompt is too long"), tasks=4).summary()
    assert (summary["episodes"], summary["success"], summary["overflows"]) == (4, 0.75, 1) and "task 0" in caplog.text


def test_the_timeout_covers_a_reply_that_trickles(env):
    def trickle(listener):
        connection, _ = listener.accept()
        with connection, contextlib.suppress(ConnectionError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")
            for _ in range(100):
                connection.sendall(b" ")
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=(listener,), daemon=True).start()
        spec = f"openai:m@http://127.0.0.1:{listener.getsockname()[1]}"
        (episode,) = evaluate(env, load_policies(env, spec, sampling={"timeout": 0.5, "retries": 0}), 1).episodes
    assert episode.fault == "TimeoutError: no whole reply within 0.5 s"


def test_a_retry_asks_with_the_same_seed():
    seeds = []
    run(lambda body: seeds.append(body["seed"]) or (RIGHT if len(seeds) > 1 else (503, {})), tasks=1, temperature=1)
    assert len(seeds) == 2 and seeds[0] == seeds[1]


def test_the_limit_is_renamed_for_a_server_that_asks_for_it():
    def answer(body):
        if "max_tokens" in body:
            return refusal(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        return RIGHT if body["max_completion_tokens"] == 9 else None

    assert run(answer, max_completion_length=9).summary()["success"] == 1


@pytest.mark.parametrize("server", ["shows them", "drops them", "refuses them", "has no /tokenize"])
def test_vllm_gets_tools_in_a_form_that_reaches_the_model(server):
    def answer(body):
        tokens = len(json.dumps(body["messages"])) + 99 * (server == "shows them" and "tools" in body)
        if "max_tokens" not in body:
            return (404, {}) if server == "has no /tokenize" else (200, {"count": tokens})
        if server == "refuses them" and "tools" in body:
            return refusal(400, '"auto" tool choice requires --enable-auto-tool-choice')
        return counted(completion("native" if "tools" in body else "text"), tokens)

    episode = play(answer, make("toolbench-v0", level=0, solo=True, max_turns=2))
    assert {turn.text for turn in episode.turns} == {"text" if server in ("drops them", "refuses them") else "native"}


@pytest.mark.parametrize(("context", "reason"), [(600, "context overflow"), (10**6, "turn limit")])
def test_a_prompt_that_the_server_silently_cuts_is_an_overflow(context, reason, caplog):
    def answer(body):
        words = sum(len(message["content"].split()) for message in body["messages"])
        return counted(completion("next step " * 40), min(words, context))

    assert play(answer, make("math_hier-v0")).result.reason == reason
    assert ("silently drops" in caplog.text) == (context == 600)


def test_a_cut_off_thought_stays_private_once_the_server_has_shown_that_it_opens_them():
    replies = iter([completion("Hm.</think>Add."), completion("Is it \\boxed{1}", "length")])
    episodes = run(lambda _: next(replies), tasks=2, concurrency=1).episodes
    assert sorted(parse_move(episode.turns[0].text).public for episode in episodes) == ["", "Add."]


def test_a_key_belongs_to_one_server(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for name, value in {"OPENAI_API_KEY": "a", "LAB_API_KEY": "b", "LAB_BASE_URL": "https://lab.test/v1"}.items():
        monkeypatch.setenv(name, value)
    addresses = ["https://api.openai.com/v1", "https://LAB.test:443", "http://lab.test", "https://lab.test:8443"]
    assert [key_for(url) for url in addresses] == ["a", "b", None, None]
    monkeypatch.setenv("OPENAI_BASE_URL", "http://lab.test/v1")
    assert [key_for(url) for url in addresses] == [None, "b", "a", None]


def test_an_error_shows_no_password_and_says_when_no_key_was_sent(env):
    with chat_server(lambda _: refusal(401, "hunter2 is wrong")) as spec:
        with pytest.raises(UsageError, match=r"at http://127.*\*\*\* is wrong") as caught:
            evaluate(env, load_policies(env, spec.replace("//", "//me:hunter2@")), 1)
        assert "hunter2" not in str(caught.value)
        with pytest.raises(UsageError, match="no key was sent: set OPENAI_BASE_URL="):
            evaluate(env, load_policies(env, spec), 1)
