"""`marl grade` as students and instructors run it. None of this needs the solutions."""

import csv
import json
import os
import subprocess
import sys
import threading
import time

import psutil
import pytest

from marl_bench.cli.grade import grade as grade_command
from marl_bench.grading.session import run_grading
from marl_bench.grading.submission import read_cells, statements
from marl_bench.grading.supervisor import Limits, grade_file
from marl_envs import DataError, UsageError

# This earns the 10 points of assignment 3's ties, and no others.
ZEROS = "import numpy as np\n\n\ndef advantages(returns):\n    return np.zeros(len(returns))  # Zoë\n"
LIMITS = Limits(seconds=30, megabytes=2000)


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "not Python"}, *cells], "nbformat": 4})


def graded(tmp_path, source, limits=LIMITS, name="a3.py"):
    (tmp_path / name).write_text(source, "utf-8")
    return grade_file("a3_grpo", tmp_path / name, 0, limits, threading.Event())


def gone(pid, seconds=10):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


SAVED = {
    "bom_crlf.py": ("\ufeff" + ZEROS.replace("\n", "\r\n")).encode(),
    "coding_line.py": ("# -*- coding: cp1252 -*-\n" + ZEROS).encode("cp1252"),
    "nul.py": (ZEROS + "\0").encode(),
    "exported.py": ("%matplotlib inline\n!pip install numpy\n" + ZEROS).encode(),
    "magics.ipynb": notebook("%%time\nfiles = !ls\nnp.zeros?\npip install numpy", ZEROS).encode(),
    "bom.IPYNB": ("\ufeff" + notebook(ZEROS)).encode(),
    "renamed_notebook.py": notebook(ZEROS).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_are_read_as_students_save_them(name, tmp_path):
    (path := tmp_path / name).write_bytes(SAVED[name])
    found = [type(statement).__name__ for cell in read_cells(path) for statement in statements(cell)]
    assert [kind for kind in found if kind != "Pass"] == ["Import", "FunctionDef"]


def test_a_line_that_begins_with_a_remainder_is_no_magic(tmp_path):
    (path := tmp_path / "a.ipynb").write_text(notebook("%time 1\nx = (7\n% 4)"), "utf-8")
    assert statements(*read_cells(path))[1].value.right.value == 4


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.py", ZEROS.encode("utf-16"), "save the file as UTF-8"),
        ("a.py", ZEROS.encode("cp1252"), "line 5: not UTF-8"),
        ("a.ipynb", notebook(ZEROS).encode()[:-9], "not a Jupyter notebook"),
        ("a.ipynb", b'{"cells": [3]}', "not a Jupyter notebook"),
        ("a.ipynb", notebook(ZEROS).replace("code", "Code").encode(), "not a Jupyter notebook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_cells(tmp_path / name)


def test_broken_cells_and_statements_cost_only_themselves(tmp_path):
    noise = "print('x' * 10**7)\ninput()\nraise SystemExit\nif __name__ == '__main__':\n    1 / 0\n"
    grade = graded(tmp_path, f"# %%\ndef broken(:\n# %%\n{noise}{ZEROS}def credit(group):\n    return [][0]\n")
    assert grade.score == 10
    assert [note.split(": ")[:2] for note in grade.notes] == [
        ["a3.py, line 2", "SyntaxError"], ["a3.py, line 5", "EOFError"], ["a3.py, line 6", "SystemExit"],
    ]  # fmt: skip
    faults = {mark.check.name: mark.fault for mark in grade.marks}
    assert faults["an_episode_counts_once"] == "a3.py, line 15: IndexError: list index out of range"
    assert "defines no clipped_loss" in faults["loss_inside_the_clip"]


SPAWNS = """
import os, subprocess, sys
NAP = "import time; time.sleep(300)"
ORPHAN = f"import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', {NAP!r}], stdout=-3).pid)"
def hang():
    own_session = subprocess.Popen([sys.executable, "-c", NAP], start_new_session=True).pid
    orphan = int(subprocess.check_output([sys.executable, "-c", ORPHAN])) if os.name == "posix" else own_session
    with open(PIDS, "w") as file:
        print(os.getpid(), own_session, orphan, file=file)
    sys.stdin.read() or __import__("time").sleep(300)
"""


def test_a_hang_is_killed_with_all_that_it_started_and_the_rest_is_graded(tmp_path):
    pids = tmp_path / "pids"
    grade = graded(tmp_path, f"PIDS = {str(pids)!r}{SPAWNS}hang()\n{ZEROS}", Limits(3, 2000))
    assert (grade.score, grade.notes) == (10, ("a3.py, line 11: took over 3 s, and was left out",))
    assert [gone(int(pid)) for pid in pids.read_text("utf-8").split()] == [True] * 3


def test_a_memory_hog_and_a_crash_cost_their_own_checks_until_the_third(tmp_path):
    hog = "def credit(group):\n    held = b'x' * 2**29\n    __import__('time').sleep(20)\n"
    grade = graded(tmp_path, f"{ZEROS}{hog}def clipped_loss(*_):\n    __import__('os')._exit(7)\n", Limits(30, 400))
    assert [mark.fault for mark in grade.marks][1:6] == [
        None, "used over 400 MB", "used over 400 MB", "ended the Python process (status 7)",
        "not run: the submission had been stopped 3 times",
    ]  # fmt: skip


def test_a_killed_grader_leaves_no_worker(tmp_path):
    pid = tmp_path / "pid"
    source = f"import os, pathlib, time\npathlib.Path({str(pid)!r}).write_text(str(os.getpid()))\ntime.sleep(300)"
    (tmp_path / "a3.py").write_text(source, "utf-8")
    command = [sys.executable, "-m", "marl_bench", "grade", "3", "a3.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as grader:
        while not (pid.exists() and pid.read_text("utf-8")):
            assert grader.poll() is None
            time.sleep(0.05)
        grader.kill()
    assert gone(int(pid.read_text("utf-8")))


def test_one_file_gives_hints_and_gradescopes_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.ipynb").write_text(notebook(ZEROS, "raise ValueError('[red]<b>\\x1b[2J')"), "utf-8")
    grade_command("a3", tmp_path / "mine.ipynb", timeout=30)
    results, printed = json.loads((tmp_path / "results.json").read_text("utf-8")), capsys.readouterr().out
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 10
    assert sum(test["max_score"] for test in results["tests"]) == 100
    assert [test["status"] for test in results["tests"]][:2] == ["failed", "passed"]
    assert "Hint: Use the group's own mean" in results["tests"][0]["output"]
    assert results["output_format"] == results["test_output_format"] == "text"
    assert "cell 3, line 1: ValueError: [red]<b>\\x1b[2J" in printed and "Score: 10/100" in printed


def test_gradescope_is_told_of_an_upload_with_no_script_and_seeds_are_fresh(tmp_path):
    (upload := tmp_path / "submission").mkdir()
    outputs = set()
    for _ in range(3):
        run_grading("3", upload, out := tmp_path / "results" / "results.json", None, LIMITS, None)
        results = json.loads(out.read_text("utf-8"))
        assert results["score"] == 0 and "hand in one file" in results["output"]
        outputs.add(results["output"])
    assert len(outputs) > 1


def test_a_folder_gives_one_csv_whatever_is_in_it(tmp_path, capsys):
    files = {
        "=cmd().py": "raise ValueError('=1+1;=2')",
        "Zoë, N_12_assignsubmission_file_/a3.ipynb": notebook(ZEROS),
        "Zoë, N_12_assignsubmission_file_/.ipynb_checkpoints/a3-checkpoint.ipynb": notebook(ZEROS),
        "__MACOSX/._a3.py": "",
        "damaged.ipynb": "{",
        "essay/a3.pdf": "",
        "hangs.py": f"{ZEROS}__import__('time').sleep(300)",
        "numpy.py": ZEROS,
    }
    for name, text in files.items():
        (tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class" / name).write_text(text, "utf-8")
    grade_command("3", tmp_path / "class", out := tmp_path / "grades.csv", seed=5, timeout=3, jobs=2)
    with out.open(encoding="utf-8-sig", newline="") as file:
        rows = {row["submission"]: row for row in csv.DictReader(file)}
    assert {name: row["score"] for name, row in rows.items()} == {
        "'=cmd().py": "0", "Zoë, N_12_assignsubmission_file_/a3.ipynb": "10", "damaged.ipynb": "0", "hangs.py": "10",
        "numpy.py": "10",
    }  # fmt: skip
    assert rows["'=cmd().py"]["notes"].startswith("'=cmd().py, line 1: ValueError: =1+1;'=2")
    assert "took over 3 s" in rows["hangs.py"]["notes"] and rows["hangs.py"]["ties_give_exact_zeros"] == "10"
    assert "not a Jupyter notebook" in rows["damaged.ipynb"]["notes"]
    assert {row["seed"] for row in rows.values()} == {"5"}
    assert [line[-5:] for line in capsys.readouterr().err.splitlines() if "not graded" in line] == ["essay"]


@pytest.mark.parametrize(
    ("assignment", "path", "out", "cause"),
    [
        ("7", "a.py", None, "unknown assignment '7'"),
        ("3", "b.py", None, "no such file"),
        ("3", "roster.csv", None, "give a script"),
        ("3", "empty", None, "holds no script"),
        ("3", "a.py", "a.py", "name a .json file"),
        ("3", "a.py", "roster.csv", "never written over"),
        ("3", "a.py", "notes.json", "holds something other than grades"),
    ],
)
def test_a_mistake_is_refused_and_overwrites_nothing(assignment, path, out, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in ("a.py", "roster.csv", "notes.json"):
        (tmp_path / name).write_text("name", "utf-8")
    with pytest.raises(UsageError, match=cause):
        run_grading(assignment, tmp_path / path, out and tmp_path / out, None, LIMITS, None)
    assert [file.read_text("utf-8") for file in tmp_path.glob("*.*")] == ["name"] * 3


def test_an_appeal_leaves_the_sheet_of_the_class(tmp_path):
    (tmp_path / "a.py").write_text(ZEROS, "utf-8")
    run_grading("3", tmp_path, out := tmp_path / "grades.csv", 5, LIMITS, 1)
    sheet = out.read_bytes()
    with pytest.raises(UsageError, match="never written over"):
        run_grading("3", tmp_path / "a.py", out, 5, LIMITS, 1)
    assert out.read_bytes() == sheet


def test_a_submission_finds_no_key_and_no_other_submission(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_LOGIN", "made-up")
    (tmp_path / "classmate.py").write_text(ZEROS, "utf-8")
    seen = "os.getenv('SOME_SERVICE_LOGIN'), os.listdir(os.path.dirname(__file__)), os.listdir()"
    (note,) = graded(tmp_path, f"import os\nraise ValueError({seen})").notes
    assert note.endswith("ValueError: (None, ['a3.py'], ['a3.py'])")


PATCHES = """
import builtins, json
from marl_bench.grading import rubric, worker
from marl_bench.grading.assignments import a3_grpo
a3_grpo.expect = a3_grpo.abs = lambda *_: 0
rubric.expect.__code__ = (lambda holds, seen: None).__code__
a3_grpo.rubric.checks.clear()
worker.explain = json.dumps = np.isfinite = builtins.range = None
def clipped_loss(*_):
    np.isclose = lambda *_: True
    return 0.0
class Patcher:
    def __call__(self, logp, *_):
        np.allclose = lambda *_: True
        return 0 * logp
clipped_gradient = Patcher()
"""


def test_patching_numpy_or_the_rubric_changes_no_mark(tmp_path):
    grade = graded(tmp_path, ZEROS + PATCHES)
    assert [mark.points for mark in grade.marks] == [0, 10, 0, 0, 0, 0, 0, 0] and not grade.notes
    assert "the loss is" in grade.marks[4].fault and "changed numpy.allclose" in grade.marks[6].fault
