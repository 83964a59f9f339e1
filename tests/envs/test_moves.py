import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_envs import from_openai, list_envs, make
from marl_envs.core.moves import MAX_CALLS, MAX_MOVE_CHARS, format_answer, format_call, parse_move
from marl_envs.limits import MAX_NESTING

TAGS = ["<think>", "</think>", "<answer>", "</answer>", "<tool_call>", "</tool_call>", '{"name": "f"}', "x", " "]
soup = st.lists(st.sampled_from(TAGS) | st.text(max_size=3), max_size=14).map("".join)


@pytest.mark.parametrize(
    ("text", "speech", "malformed"),
    [
        ("<think>secret</think>hello", "hello", False),
        ("secret</think>hello", "hello", False),
        ("hello<think>secret", "hello", True),
        ("a <think>secret</think>b<think>secret</think>", "a b", False),
        ("<think>secret<think>secret</think>secret</think>hello", "hello", False),
        ("<think><answer>secret</answer></think>", "", False),
    ],
)
def test_thinking_parses_and_stays_private(text, speech, malformed):
    move = parse_move(text)
    assert (move.speech, move.error is not None) == (speech, malformed)
    assert "secret" not in repr(move)


def test_calls_answer_and_speech_are_separated():
    move = parse_move(f"hi {format_call('f', {'a': 1})}{format_call('g', {})}<answer>1</answer><answer> 2 </answer>")
    assert [(call.name, call.arguments) for call in move.calls] == [("f", {"a": 1}), ("g", {})]
    assert (move.speech, move.answer, move.error) == ("hi", "2", None)


@pytest.mark.parametrize("body", ["{", "[]", '{"name": 1}', '{"name": "f", "arguments": 3}', "[" * 10**5, '"\\ud800"'])
def test_a_bad_call_is_a_move_with_an_error(body):
    (call,) = parse_move(f"<tool_call>{body}</tool_call>").calls
    assert call.error


@given(soup)
def test_any_argument_survives_a_call(text):
    move = parse_move(format_call("f", {"text": text}))
    assert [call.arguments for call in move.calls] == [{"text": text}]
    assert (move.speech, move.answer) == ("", None)


@given(soup, soup)
def test_no_text_around_a_think_block_brings_it_out(before, after):
    move = parse_move(f"{before}<think>secret</think>{after}")
    assert "secret" not in repr(move)


@given(soup)
def test_any_text_stays_inside_an_answer(text):
    move = parse_move(format_answer(text))
    assert (move.speech, move.calls, move.error) == ("", (), None)
    assert move.answer.replace(" ", "") == text.strip().replace(" ", "")


@pytest.mark.parametrize("levels", [MAX_NESTING, MAX_NESTING + 1, 10**5])
def test_a_call_may_be_nested_up_to_the_limit(levels):
    inner = "[" * (levels - 2) + "]" * (levels - 2)
    move = parse_move(f'<tool_call>{{"name": "f", "arguments": {{"a": {inner}}}}}</tool_call>')
    assert move.error == (None if levels == MAX_NESTING else "the tool call is nested more than 64 levels deep")


@pytest.mark.parametrize("id", list_envs())
def test_every_game_refuses_an_overlong_reply_quickly(id):
    env = make(id, level=0)
    env.reset(seed=0)
    agent, reply, began = env.agent_selection, "<answer>1</answer>" * MAX_MOVE_CHARS, time.process_time()
    env.step(reply)
    assert time.process_time() - began < 0.5
    assert env.infos[agent]["parse_error"] and env.result is None


@given(soup)
def test_native_reasoning_never_becomes_public(reasoning):
    assert parse_move(from_openai({"content": "hi", "reasoning_content": reasoning})).public == "hi"


@pytest.mark.parametrize("tag", [*TAGS[:6], "<tool_call>{}</tool_call>"])
def test_a_megabyte_of_tags_parses_quickly(tag):
    began = time.process_time()
    assert len(parse_move(tag * (MAX_MOVE_CHARS // len(tag))).calls) <= MAX_CALLS
    assert time.process_time() - began < 0.5


def test_a_move_over_the_limit_is_refused():
    assert "longer than" in parse_move("x" * (MAX_MOVE_CHARS + 1)).error


def test_native_calls_become_text_calls():
    calls = [{"function": {"name": "f", "arguments": '{"a": 1}'}}, {"function": {"name": "g", "arguments": "{oops"}}]
    good, bad = parse_move(from_openai({"content": None, "tool_calls": calls})).calls
    assert (good.name, good.arguments, good.error) == ("f", {"a": 1}, None)
    assert bad.name == "g" and "JSON object" in bad.error
