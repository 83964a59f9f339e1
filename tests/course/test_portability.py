"""Training and grading as on Windows: the spawn start method, no `resource`, no `SIGALRM`, and no UTF-8 locale."""

import json
import os
import subprocess
import sys

import pytest

from support import WITHOUT_UNIX

PROGRAM = """
import locale, multiprocessing, signal, sys


def main():
    assert "utf" not in locale.getpreferredencoding().lower()
    assert not hasattr(signal, "SIGALRM") and sys.modules["resource"] is None
    from marl_bench.cli import main

    main()


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    (process := multiprocessing.Process(target=main)).start()
    process.join()
    sys.exit(process.exitcode)
"""


def marl(folder, *arguments):
    (folder / "sitecustomize.py").write_text(WITHOUT_UNIX, encoding="utf-8")
    (folder / "program.py").write_text(PROGRAM, encoding="utf-8")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(folder)}
    run = subprocess.run(
        [sys.executable, "program.py", *arguments], cwd=folder, env=os.environ | plain, capture_output=True, timeout=600
    )
    assert run.returncode == 0, run.stderr.decode(errors="replace")
    return run.stdout.decode("ascii")


def test_the_grader(tmp_path):
    (tmp_path / "class").mkdir()
    source = "import time\nprint('数学')\nadvantages = lambda returns: 0 * returns\ntime.sleep(300)\nimport resource\n"
    (tmp_path / "class" / "Zoë.py").write_text(source + "raise ValueError('Ωμέγα')", encoding="utf-8")
    assert "mean of 10.0/100" in marl(tmp_path, "grade", "3", "class", "--timeout", "3")
    row = (tmp_path / "grades.csv").read_text(encoding="utf-8").splitlines()[1]
    assert row.startswith("Zoë.py,10,100,")
    assert all(part in row for part in ("took over 3 s", "import of resource halted", "ValueError: Ωμέγα"))


@pytest.mark.slow
def test_training(tmp_path):
    settings = ("warm_start_steps=5", "eval_episodes=4", "per_device_train_batch_size=16")
    flags = ("--steps", "2", "--out", "run", "--config", "config.json", *(f"--set={item}" for item in settings))
    config = {"env_arg": {"prompts": {"doctor": "Frag höflich, 医生."}}}
    (tmp_path / "config.json").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")
    assert "after RL" in marl(tmp_path, "train", "doctor_patient-v0", *flags)
    result = json.loads((tmp_path / "run" / "result.json").read_text(encoding="utf-8"))
    assert (result["steps"], result["final"]["episodes"]) == (2, 4)
    episode = json.loads((tmp_path / "run" / "episodes.jsonl").read_text(encoding="utf-8").splitlines()[0])
    assert episode["instructions"]["doctor_0"] == "Frag höflich, 医生."
