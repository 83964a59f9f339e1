import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="the faults are made with signals and resource limits")
def test_a_disturbed_benchmark_ends_with_the_undisturbed_cells():
    """Each of these seeds begins with another kind of fault."""
    run = subprocess.run(
        [sys.executable, ROOT / "benchmarks/faults.py", "--seeds", "4"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert all(ending in run.stdout for ending in ("(status -9)", "(status 2)", "4 of 4 seeds"))
