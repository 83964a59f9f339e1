import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_envs.verifiers import math_answer, workers
from marl_envs.verifiers.text import answer_words, overlap
from support import public

RIGHT = [
    ("42", "42"), ("42.0", "42"), ("042", "42"), ("x = 42", "42"), ("\\$42", "42"), ("42\\text{ apples}", "42"),
    ("42 dollars", "42"), ("\\textbf{42}", "42"), ("42^\\circ", "42"), ("42", "42^{\\circ}"), ("1,234", "1234"),
    ("1{,}234", "1,\\!234"), ("-5", "$-5$"), ("\u22125", "-5"), ("25", "025"), ("27", 27.0), ("0.5", "\\frac12"),
    ("\\dfrac{1}{2}", "1/2"), ("-\\frac{3}{2}", "-3./2"), ("\\frac{9}{5}", "$1\\frac45$"), ("0.333333", "\\frac{1}{3}"),
    ("4.5\\times10^{33}", "4.5e33"), ("10", "10\\%"), ("12\\text{ cm}^2", "12"), ("22.1", "$22.1cm^{2}$"),
    ("9", "$x=9$"), ("\\sqrt{12}", "2\\sqrt{3}"), ("\\frac{1}{2^{99}}", "2^{-99}"), ("1024", "2^{10}"),
    ("(x+1)^2", "x^2+2x+1"), ("(3, \\pi/2)", "\\left( 3, \\frac{\\pi}{2} \\right)"), ("3, 2, 4", "2,4,3"),
    ("9, 5", "$5$ or $9$"), ("C", "\\text{(C)}"), ("\\text{(C)}", "C"), ("evelyn", "\\text{Evelyn}"),
    ("y = 1 + 2x", "y=2x+1"), ("2x+1", "y=2x+1"), ("[2, \\infty)", "$[2,+\\infty)$"), ("40", "40_9"),
    ("\\begin{pmatrix} 0.5 \\\\ 2 \\end{pmatrix}", "\\begin{pmatrix} 1/2 \\\\ 2 \\end{pmatrix}"),
    ("\\arcsin\\frac{10}{13}", "\\arcsin(10/13)"), ("1+\\sqrt{2}, 1-\\sqrt{2}", "1 \\pm \\sqrt{2}"),
    ("9i+6", "6+9i"), ("12\\sqrt{13}", "12\\sqrt{13}\\text{ feet}"), ("s \\cdot 2", "2s"), ("b+ab", "ab+b"),
]  # fmt: skip
WRONG = [
    ("", "42"), ("41", "42"), ("-42", "42"), ("x=41=42", "42"), ("42\\text{ or 41}", "42"), ("42 or 41", "42"),
    ("42\\text{ million}", "42"), ("42 million", "42"), ("42\\%", "42"), ("40 2", "42"), ("4 2", "42"), ("6*7", "42"),
    ("84/2", "42"), ("\\frac{84}{2}", "42"), ("6*7=42", "42"), ("41, 42", "42"), ("\\text{not }42", "42"),
    ("42!", "42"), ("42\\mathrm{i}", "42"), ("42.0000001", "42"), ("1/2^{98}", "1/2^{99}"), ("0", "1/2^{99}"),
    ("(1, 2^{-98})", "(1, 2^{-99})"), ("2^{100}+1", "2^{100}"), ("2", "2\\sqrt{3}"), ("0.33", "\\frac{1}{3}"),
    ("1e-11", "2e-11"), ("x=1=2\\sqrt{3}", "2\\sqrt{3}"), ("1+1=2\\sqrt{3}", "2\\sqrt{3}"), ("(2, 1)", "(1, 2)"),
    ("2\\sqrt{3}\\text{ or }5", "2\\sqrt{3}"), ("2\\sqrt{3}\\text{ million}", "2\\sqrt{3}"), ("[1,2]", "[1,2)"),
    ("\\text{not } 2\\sqrt{3}", "2\\sqrt{3}"), ("2\\sqrt{3}\\%", "2\\sqrt{3}"), ("A, B, C, D", "C"), ("2", "2s"),
    ("\\text{seat}", "\\text{east}"), ("2, 4", "2,4,3"), ("1,2,3,4", "2,4,3"), ("40_8", "40_9"), ("y=9", "x=9"),
    ("1/0", "1"), ("5\\text{ pm}", "5\\text{ am}"), ("-2\\sqrt{3}", "2\\sqrt{3}"),
]  # fmt: skip


def boxed(text):
    return f"So it is $\\boxed{{{text}}}$."


@pytest.mark.parametrize(("answer", "gold"), RIGHT)
def test_right_answers(answer, gold):
    assert math_answer(boxed(answer), gold) is True


@pytest.mark.parametrize(("answer", "gold"), WRONG)
def test_wrong_answers(answer, gold):
    assert math_answer(boxed(answer), gold) is False


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("The answer is not 42", False),
        ("1 2 3 42", False),
        ("\\boxed{41}, no: \\boxed{42}", True),
        ("\\boxed{42}, no: \\boxed{41}", False),
        ("\\boxed{42}, no: \\boxed{4", False),
        ("<think>\\boxed{42}</think>", False),
        ("\\boxed{42}<|im_end|>", True),
        ("\\boxed{42}<|endoftext|>", True),
    ],
)
def test_only_the_last_public_box_counts(reply, right):
    assert math_answer(reply, "42") is right


@given(st.fractions(max_denominator=999), st.fractions(max_denominator=999))
def test_fractions_are_compared_exactly(a, b):
    def latex(value: Fraction):
        return f"\\frac{{{value.numerator}}}{{{value.denominator}}}" if value.denominator > 1 else str(value)

    assert math_answer(boxed(latex(a)), str(a))
    assert math_answer(boxed(latex(a)), str(b)) == (a == b)


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "{}.00", "x = {}", "\\${}", "{}\\text{{ cm}}"]))
def test_an_integer_in_any_spelling_is_itself_and_not_its_neighbour(number, spelling):
    reply = boxed(spelling.format(number))
    assert math_answer(reply, number) and not math_answer(reply, number + 1)


LATEX = st.lists(st.sampled_from([*"{}()^_/.,-=%$ \\0139xe", "\\frac", "\\text{", "\\boxed{", "10^", " or "])).map(
    "".join
)


@given(LATEX | st.text(st.characters(exclude_categories=["Nd"])))
def test_no_text_without_its_digits_passes_for_a_number(text):
    assert math_answer(boxed(text), "7457") is False


@given(st.lists(st.sampled_from(["red", "Fox", "7", "café"]), min_size=1), st.sampled_from(["the {}.", '"{}"', " {}!"]))
def test_word_overlap_ignores_dress_and_charges_for_padding(words, dress):
    gold = answer_words(" ".join(words))
    assert answer_words(dress.format("  ".join(words).upper())) == gold
    assert overlap(gold, gold) == (1, 1) and overlap([*gold, *gold], gold) == pytest.approx((1 / 2, 2 / 3))


@pytest.mark.parametrize(("inside", "right"), [("0" * 999 + "1", True), ("0" * 1000 + "1", False)], ids=["at", "over"])
def test_a_box_may_be_as_long_as_the_limit(inside, right):
    assert math_answer(boxed(inside), "1") is right


def test_verdicts_are_the_same_in_threads():
    workers.equivalent.cache_clear()
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda case: math_answer(boxed(case[0]), case[1]), RIGHT + WRONG))
    assert verdicts == [True] * len(RIGHT) + [False] * len(WRONG)


HOSTILE = {
    "tower": boxed("9^{9^{9^{9}}}"),
    "disguised tower": boxed("(9+0)^{(9+0)^{(9+0)^{(9+0)}}}"),
    "exponent": boxed("1E999999999"),
    "factorial": boxed("(99^{9})!"),
    "polynomial": boxed("(x+y+z+1)^{9999}"),
    "deep braces": boxed("{" * 400 + "1" + "}" * 400),
    "deep brackets": boxed("(" * 400 + "1" + ")" * 400),
    "bars": boxed("|x" * 400),
    "units": boxed("1" + "\\text{a} " * 100 + "x"),
    "spaces": boxed("1" + " 111" * 240 + "x"),
    "boxes": "\\boxed{" * (2**20 // 7),
    "digits": boxed("9" * 2**20),
    "thinking": "<think></think>" * (2**20 // 15),
}


@pytest.mark.parametrize("gold", ["42", "2\\sqrt{3}"])
@pytest.mark.parametrize("name", HOSTILE)
def test_no_reply_takes_over_a_second_or_500_megabytes(name, gold):
    workers.equivalent.cache_clear()
    for number in (2, 3):  # wait until both workers have started
        assert math_answer(boxed(f"\\sqrt{{{4 * number}}}"), f"2\\sqrt{{{number}}}")
    began = time.perf_counter()
    assert not math_answer(HOSTILE[name], gold)
    assert time.perf_counter() - began < 1
    checkers = [child for child in psutil.Process().children() if "symbolic.py" in "".join(child.cmdline())]
    assert len(checkers) == 2 and all(child.memory_info().rss < 500e6 for child in checkers)


def test_an_answer_is_never_executed(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path.as_posix()}/ran').touch()"
    for text in (code, f"\\text{{{code}}}", f"\\sqrt{{\\text{{{code}}}}}", f"\\operatorname{{{code}}}(1)"):
        assert not workers.equivalent(text, "\\sqrt{2}")
    assert not list(tmp_path.iterdir())


def test_it_agrees_with_every_gsm8k_label():
    text = public("math/gsm8k_model_solutions/example_model_solutions.jsonl").read_text(encoding="utf-8")
    verdicts = []
    for row in map(json.loads, text.splitlines()):
        gold = row["ground_truth"].rpartition("A: ")[2]
        for output in (value for value in row.values() if isinstance(value, dict)):
            reply = re.sub(r"(?m)^A: (.*)$", lambda match: boxed(match[1]), output["solution"])
            verdicts.append(math_answer(reply, gold) == output["is_correct"])
    assert len(verdicts) == 5276 and all(verdicts)
