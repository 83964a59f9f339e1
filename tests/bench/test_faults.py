import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="the faults are made with signals and resource limits")
@pytest.mark.slow
def test_a_disturbed_benchmark_ends_with_the_undisturbed_cells():
    """These seeds begin with a kill, a full disk and an outage."""
    run = subprocess.run(
        [sys.executable, ROOT / "benchmarks/faults.py", "--seed", "1", "--seeds", "3"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert all(ending in run.stdout for ending in ("(status -", "(status 2)", "3 of 3 seeds"))
