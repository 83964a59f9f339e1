import json
import re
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
    ("r+R", "R+r"), ("V_0 (1+a)", "V_{0}+a V_{0}"), ("\\omega^2(a-b)", "a\\omega^2-b\\omega^2"), ("6:8", "3:4"),
    ("5:00", "05\\!:\\!00"), ("8:34 PM", "8\\!:\\!34 \\text{ p.m.}"), ("3/4", "3:4"), ("2 : \\sqrt{4}", "2:2^1"),
    ("2<y<7", "y>2 \\text{ and } y<7"), ("t \\geq 4 \\text{ or } t<0", "t<0 \\text{ or } t\\ge 4"),
    ("2 < x ≤ 7", "(2, 7]"), ("(-\\infty,0)\\cup(4,\\infty)", "t<0 or t>4"), ("x \\in [2, 7]", "2 \\le x \\le 7"),
    ("b=2, a=1", "a=1 and b=2"), ("x=2 \\text{ and } x=1", "x=1 \\text{ or } x=2"), ("8 centimeters", "8\\text{ cm}"),
    ("8", "8 km/h"), ("8\\text{ cm}^2", "8\\text{ square centimetres}"), ("8 cm²", "8\\mbox{ cm}^2"),
    ("8 m", "8\\text{ meters}"), ("8\\text{ miles per hour}", "8 mph"), ("\\$8", "8\\text{ dollars}"),
    ("8\\,\\mathrm{m/s}^2", "8 m/s^2"), ("8 \\text{ ways}", "8 (arrangements)"), ("8°C", "8\\text{ degrees Celsius}"),
    ("3√5", "\\sqrt{45}"), ("√(x+1)", "\\sqrt{1+x}"), ("∛2", "2^{1/3}"), ("y⁻¹", "\\frac1y"), ("2π", "2\\pi"),
    ("1½", "1.5"), ("a₁", "a_1"), ("3\u00d710⁸", "3e8"), ("\\text{twenty-one}", "21"), ("4", "\\mbox{four}"),
    ("Five apples", "5"), ("1.5 million", "1500000"), ("\\frac{1}{7}", "0.142857143"), ("\\sqrt{2}", "1.41421356"),
    ("12 percent", "12\\%"), ("0.12", "12\\%"), ("12\\%", "0.12"), ("(C) 16", "C"), ("sqrt(8)", "2\\sqrt{2}"),
    ("3 cm, 4 cm", "4, 3"), ("|x|", "\\sqrt{x^2}"),
    ("two thirds", "2/3"), ("hgm", "mgh"), ("no", "No"), ("x<1 or x>5", "x<1, x>5"), ("Two lines", "two lines"),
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
    ("A+a", "2a"), ("\\frac{V}{v}", "\\frac{v}{V}"), ("R", "r"), ("2R", "2r"), ("6:20", "3:10"), ("4:3", "3:4"),
    ("2:3:5", "2:5:3"), ("3/10", "3:10"), ("1:2", "0.5"), ("6:2", "3"), ("8:34 am", "8:34 pm"),
    ("y>2 or y<7", "2<y<7"), ("t<0 \\text{ and } t>4", "t<0 \\text{ or } t>4"),
    ("a=1 \\text{ or } b=2", "a=1 \\text{ and } b=2"), ("x^2<4", "-2<x<2"),
    ("x \\ne 1 \\lor x \\ne 2", "x \\ne 1 \\land x \\ne 2"), ("2 \\le x<7", "(2, 7)"), ("y>2", "x>2"),
    ("8 kg", "8 grams"), ("8\\text{ m}", "8\\text{ cm}"), ("8 m", "8 km"), ("8 cm", "8\\text{ cm}^2"),
    ("8 km/h", "8\\text{ m/s}"), ("\\$80", "80\\text{ cents}"), ("8°F", "8^\\circ C"), ("8 hours", "8 (minutes)"),
    ("8 squared", "8"), ("2 sin x", "2"), ("2\\mathbf{b}", "2\\mathbf{a}"), ("√2+1", "\\sqrt{3}"), ("5²", "52"),
    ("1½", "5.5"), ("fourteen", "4"), ("four or five", "4"), ("one half", "1"), ("\\frac{1}{7}", "0.143"),
    ("\\frac{1}{7}", "0.142858143"), ("100\\%", "1"), ("0.12\\%", "12\\%"), ("(C) or (D)", "C"), ("9", "9 (x + 1)"),
    ("2", "2 m"), ("1, 5", "1.5"),
    ("mgH", "mgh"), ("n", "N"), ("x>1 or x<5", "x>1, x<5"), ("two circles", "two lines"), ("f(2)", "2f"),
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


CHOICES = [
    "How many faces has a cube?\n(A) 4\n(B) 6\n(C) 8",
    "How many faces has a cube? A. 4 B. 6 C. 8",
    "How many faces has a cube?\n$\\textbf{(A)}\\ 4 \\qquad \\textbf{(B) } 6\\qquad \\textbf{(C)}\\ 8$",
]


@pytest.mark.parametrize("gold", ["B", "\\text{(B)}", "6"])
@pytest.mark.parametrize("question", CHOICES)
def test_an_option_is_given_by_its_letter_its_text_or_both(question, gold):
    right = [
        "B",
        "b",
        "6",
        "6.0",
        "(B) 6",
        "\\textbf{(B) }6",
        "B. 6",
        "B) 6",
        "B: 6",
        "B (6)",
        "6 (B)",
        "\\text{Option B}",
    ]
    wrong = ["A", "4", "(B) 4", "(A) 6", "(B) 6 or (C) 8", "B, C", "A B C", "(B)(C)", "2*3", "D", "6, 8"]
    assert [answer for answer in right + wrong if math_answer(boxed(answer), gold, question)] == right


@pytest.mark.parametrize(
    ("question", "answer", "gold", "right"),
    [
        ("6 of 20 are red. What percent are red?", "30\\%", "30", True),
        ("6 of 20 are red. Give the share as a percentage.", "30 \\text{ percent}", "30", True),
        ("What is the percentage chance of rain? Round it.", "30\\%", "30", True),
        ("What percent are red?", "0.3", "30\\%", False),
        ("What percent are red?", "30\\%", "0.3", False),
        ("The percentage of red ones is 30. How many of 100 are red?", "30\\%", "30", False),
        ("How many are red, if 30 percent of the 100 are?", "30\\%", "30", False),
        ("How many are left after a 70% cut?", "30\\%", "30", False),
        ("How many are left after a seventy percent cut?", "30\\%", "30", False),
        ("What is the duration of the operation?", "6:20", "3:10", False),
        ("Which is it? (A) 5 cm (B) 5 km", "5\\text{ kilometres}", "B", True),
        ("What is the ratio of cats to dogs?", "6:20", "3:10", True),
        ("What is the ratio of cats to dogs?", "3:10", "\\frac{3}{10}", True),
        ("A rope of 10 metres is halved. How long is a half?", "5", "5 m", True),
        ("Simplify $2 m + 3 m$.", "5", "5 m", False),
        ("Which equals (x+1)^2? (A) x^2+1 (B) x^2+2x+1", "(x+1)^2", "B", False),
        ("Which is it? (A) 5 cm (B) 5 km", "5", "B", False),
        ("Which is it? (A) 5 cm (B) 5 km", "(B) 5 km", "B", True),
    ],
)
def test_the_question_decides_which_forms_are_right(question, answer, gold, right):
    assert math_answer(boxed(answer), gold, question) is right


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("2.5", "25", False), ("-7", "7", False), ("\u22127", "-7", True), ("4-1", "41", False), ("1/2", "12", False),
        ("C++", "C", False), ("2.50", "2.5", True), (".5", "0.5", True), ("1,200.", "1200", True),
        ("F-16", "F16", True), ("Twenty-one", "21", True), ("one hundred and five", "105", True),
        ("1.5 million", "1,500,000", True), ("minus seven", "-7", True), ("third", "3rd", True),
        ("1990\u20131995", "1990 - 1995", True), ("5 per cent", "5%", True), ("tenör", "10ör", False),
        ("「灯台」。", "灯台", True), ("sixty", "16", False),
    ],
)  # fmt: skip
def test_exact_match_keeps_a_numbers_value(one, other, same):
    assert (answer_words(one) == answer_words(other)) is same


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
    "disguised tower": boxed("x < (9+0)^{(9+0)^{(9+0)^{(9+0)}}}"),
    "exponent": boxed("1E999999999"),
    "factorial": boxed("(99^{9})!"),
    "polynomial": boxed("(x+y+z+1)^{9999}"),
    "deep braces": boxed("{" * 400 + "1" + "}" * 400),
    "deep brackets": boxed("(" * 400 + "1" + ")" * 400),
    "bars": boxed("|x" * 400),
    "units": boxed("1" + "\\text{a} " * 100 + "x"),
    "number words": boxed("one hundred and " * 60),
    "roots": boxed("√(" * 300 + "2" + ")" * 300),
    "ratio": boxed("\\sqrt{2}:" * 100 + "1"),
    "words": boxed("1 (" + "abc " * 240 + "!"),
    "spaces": boxed("1" + " 111" * 240 + "x"),
    "boxes": "\\boxed{" * (2**20 // 7),
    "digits": boxed("9" * 2**20),
    "thinking": "<think></think>" * (2**20 // 15),
}


def checkers():
    return [child for child in psutil.Process().children() if "symbolic.py" in "".join(child.cmdline())]


def processor_seconds(children):
    """Of this process and these children. One that was killed counts among the process's finished children."""
    return sum(psutil.Process().cpu_times()[:4]) + sum(sum(c.cpu_times()[:2]) for c in children if c.is_running())


@pytest.mark.parametrize("gold", ["42", "2\\sqrt{3}"])
@pytest.mark.parametrize("name", HOSTILE)
def test_no_reply_takes_over_a_second_or_500_megabytes(name, gold):
    workers.equivalent.cache_clear()
    for number in (2, 3):  # wait until both workers have started
        assert math_answer(boxed(f"\\sqrt{{{4 * number}}}"), f"2\\sqrt{{{number}}}")
    ready = checkers()
    began = processor_seconds(ready)
    assert not math_answer(HOSTILE[name], gold)
    assert processor_seconds(ready) - began < 1
    assert len(checkers()) == 2 and all(child.memory_info().rss < 500e6 for child in checkers())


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
