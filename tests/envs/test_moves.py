import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from marl_envs import from_openai, list_envs, make
from marl_envs.core.call_text import MAX_CALLS, format_call
from marl_envs.core.moves import MAX_MOVE_CHARS, format_answer, parse_move
from marl_envs.core.thinking import CLOSERS
from marl_envs.limits import MAX_NESTING

TAGS = ["<think>", "</think>", "<answer>", "</answer>", "<tool_call>", "</tool_call>", '{"name": "f"}', "x", " "]
TAGS += ["[THINK]", "[/THINK]", "<|channel|>analysis", "<|end|>", "`", "</answer"]
F, G = '{"name": "f", "arguments": {"a": 1}}', '{"name": "g", "parameters": {}}'
UNTAGGED = ["[", "```", F, f"<tool_call>{F * 30}", f"<tool_call>[{F}, " + "1, " * 300]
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


def made(move):
    return "".join(call.name for call in move.calls if not call.error)


@pytest.mark.parametrize("body", [f"[{F}, {G}]", f"{F}\n{G}", f"{F}, {G}", f"{F}{G}", f"\n```json\n[{F},{G}]\n```\n"])
def test_one_block_may_hold_several_calls(body):
    move = parse_move(f"hi <tool_call>{body}</tool_call>")
    assert (made(move), move.calls[0].arguments, move.speech, move.error) == ("fg", {"a": 1}, "hi", None)


@pytest.mark.parametrize("body", [f"{F} and {G}", f"[{F}, {G}", f"{F}\n{G[:-1]}"])
def test_bad_json_spoils_all_the_calls_of_its_block(body):
    move = parse_move(f"<tool_call>{body}</tool_call>")
    assert (made(move), move.error) == ("", "the tool call is not valid JSON")


@pytest.mark.parametrize(
    ("text", "names", "speech"),
    [
        (F, "f", ""),
        (f"{F}\n\n{G}", "fg", ""),
        (f"[{F}, {G}]", "fg", ""),
        (f"```json\n{F}\n```", "f", ""),
        (f"<|python_tag|>{F}; {G}", "fg", ""),
        (f"[TOOL_CALLS][{F}]", "f", ""),
        (f"<think>{G}</think>{F} That should do.", "f", "That should do."),
        (f"<tool_call>{F}", "f", ""),
        (f"<tool_call>{F}</tool_call", "f", ""),
        (f"So: <tool_call>{F}\n<tool_call>{G}</tool_call>", "fg", "So:"),
        (f"<tool_call>{F}\n{G[:-1]}", "f", ""),
    ],
)
def test_a_whole_call_that_lacks_a_tag_is_made_and_is_malformed(text, names, speech):
    move = parse_move(text)
    assert (made(move), move.speech, move.attempted_call) == (names, speech, True) and "<tool_call>" in move.error
    assert parse_move(f"{text}<answer>done</answer>").answer == "done"


@pytest.mark.parametrize(
    "text",
    [
        f"I could write {F}, but will not.",
        '{"name": "f", "description": "A tool.", "parameters": {"type": "object"}}',
        '{"name": "f"}',
        F[:-1],
        f"<tool_call>{F[:-1]}",
        f"[{F}, 3]",
        f"<think>{F}",
    ],
)
def test_json_that_is_quoted_or_cut_off_or_a_schema_makes_no_call(text):
    assert parse_move(text).calls == ()


def test_a_draft_before_a_call_in_tags_is_not_made_too():
    assert made(parse_move(f"{F}\n<tool_call>{F}</tool_call>")) == "f"


@pytest.mark.parametrize("form", ["{}", "<tool_call>{}", "<tool_call>{}</tool_call>", "<tool_call>[{}]</tool_call>"])
@pytest.mark.parametrize("count", [MAX_CALLS, MAX_CALLS + 1, 10 * MAX_CALLS])
def test_the_limit_of_calls_holds_however_they_are_written(form, count):
    assert made(parse_move(form.format(", ".join([F] * count)))) == "f" * MAX_CALLS


def test_moves_share_no_arguments():
    assert parse_move(F).calls[0].arguments is not parse_move(F).calls[0].arguments


@pytest.mark.parametrize(("text", "answer"), [("<answer> 12 </answer", "12"), ("<answer>12", None)])
def test_an_answer_left_open_counts_only_if_it_is_plainly_whole(text, answer):
    move = parse_move(text)
    assert (move.answer, move.error) == (answer, "<answer> was not closed")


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
@example("</answer")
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


@pytest.mark.parametrize(
    "tag",
    [*TAGS[:6], "<tool_call>{}</tool_call>", '<tool_call>{"', '<tool_call>{\\"', '"name": "', "[a", *UNTAGGED],
    ids=lambda tag: tag[:30],
)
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


@pytest.mark.parametrize("opener", CLOSERS)
def test_every_family_s_thinking_is_private_even_when_cut_off(opener):
    whole, cut = parse_move(f"{opener}secret{CLOSERS[opener]}hello"), parse_move(f"hello{opener}secret")
    assert (whole.public, whole.error) == ("hello", None)
    assert (cut.public, cut.error) == ("hello", f"{opener} was not closed")


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>analysis<|message|>secret<|end|><|start|>assistant<|channel|>final<|message|>hello<|return|>",
        " to=self<|message|>secret<|eom|><|start|>assistant to=user<|message|>hello",
        "analysissecret.assistantfinalhello",
        "secret[/THINK]hello",
    ],
)
def test_the_framing_of_channels_is_not_speech(text):
    assert parse_move(text).public == "hello"


@pytest.mark.parametrize(
    "mention",
    [
        "It goes in <answer> tags.",
        "It goes in `<answer>`.",
        "It goes in <answer></answer> tags.",
        "It goes between <answer> and </answer>.",
        "It goes in `<answer>...</answer>`.",
        "No <tool_call> is needed.",
        "I use no `<think>` here.",
        "I use no <think> tags.",
    ],
)
def test_a_tag_that_is_only_named_is_speech(mention):
    for text in (f"{mention} <answer>Rye</answer>", f"<answer>Rye</answer> {mention}"):
        move = parse_move(text)
        assert (move.speech, move.answer, move.error, move.attempted_call) == (mention, "Rye", None, False)
    assert parse_move(mention).answer is None


@given(soup, st.none() | soup)
def test_no_text_beside_a_native_call_swallows_it(content, reasoning):
    calls = [{"function": {"name": "g", "arguments": '{"a": 1}'}}]
    move = parse_move(from_openai({"content": content, "reasoning_content": reasoning, "tool_calls": calls}))
    assert (move.calls[-1].name, move.calls[-1].arguments) == ("g", {"a": 1})


@pytest.mark.parametrize("content", [f"<tool_call>{F}</tool_call>", f"<tool_call>{F}", F, f"[{F}, {G}]"])
def test_a_native_call_that_is_also_in_the_text_is_made_once(content):
    calls = [{"function": {"name": "f", "arguments": '{"a": 1}'}}, {"function": {"name": "g", "arguments": "{}"}}]
    assert made(parse_move(from_openai({"content": content, "tool_calls": calls}))) == "fg"


def test_a_refusal_is_speech_and_a_reasoning_part_is_not():
    assert from_openai({"content": None, "refusal": "No."}) == "No."
    parts = [{"type": "reasoning", "text": "secret"}, {"type": "text", "text": "A"}, {"refusal": "B"}]
    assert from_openai({"content": parts}) == "AB"


@pytest.mark.parametrize("tag", [*TAGS[:6], "[THINK]"])
@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_a_tag_in_a_json_string_is_text(tag, form):
    body = form.format(f'{{"name": "f", "parameters": {{"a": "x{tag}y"}}}}')
    move = parse_move(f"hi<tool_call>{body}</tool_call>")
    assert (move.speech, move.error, [call.arguments for call in move.calls]) == ("hi", None, [{"a": f"x{tag}y"}])


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999", "7" * 400, "7" * 5000], ids=lambda text: text[:9])
def test_a_number_that_nothing_can_compute_with_is_a_bad_call(number):
    assert "not finite" in parse_move(f'<tool_call>{{"name": "f", "arguments": {{"a": [{number}]}}}}</tool_call>').error


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "find", "parameters": {"q": 1}}',
        'Sure.\n```json\n{\n  "name": "find",\n  "arguments": {}\n}\n```',
        "[find(q=1), clock()]",
        "[clock()]",
        'find(q="rye")',
        '[TOOL_CALLS]find[ARGS]{"q": 1}',
        "<|tool_call>call:find{q:1}<tool_call|>",
        "<|tool_call_start|>[find(q=1)]<|tool_call_end|>",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>find",
        '<\uff5cDSML\uff5c invoke name="find">',
        "<|channel|>commentary to=functions.find<|message|>{}",
        "<function=find>{}</function>",
        "<tool_call>find<arg_key>q</arg_key></tool_call>",
        '<tool_call>{"name": "find", "argu',
        '<tool_call>{"name": "find", "q": 1}</tool_call>',
    ],
)
def test_a_call_in_any_dialect_is_seen_and_reported_unless_it_is_only_thought_of(text):
    move = parse_move(f"{text}\n<answer>decline</answer>")
    assert move.attempted_call and move.error and move.answer == "decline"
    assert not parse_move(f"<think>{text}</think>").attempted_call


@pytest.mark.parametrize("text", ["P(X=2)", "So [f(x=2)] is 4.", '{"name": "Ida"}', 'I could use find(q="rye").'])
def test_speech_that_resembles_a_call_is_speech(text):
    move = parse_move(text)
    assert (move.speech, move.error, move.attempted_call) == (text, None, False)
