"""Install the project as users do, in new environments outside the checkout, and run the commands there.

The wheel is built from the working tree, and the git install from the last commit. Name `wheel` or `git` for only one.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {"marl_envs", "marl_agents", "marl_trainers", "marl_bench"}
ENVIRONMENTS = ("math_hier", "doctor_patient", "deep_research", "ecommerce", "toolbench", "assistant_team")
TINY = ("warm_start_steps=5", "eval_episodes=4", "per_device_train_batch_size=16")


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"failed: {fault}")


class Environment:
    def __init__(self, folder: Path) -> None:
        venv.create(folder / "venv", with_pip=True)
        self.folder, self._programs = folder, folder / "venv" / ("Scripts" if os.name == "nt" else "bin")

    def run(self, program: str, *arguments: str | Path, status: int = 0) -> str:
        """Standard output, or standard error if the command is meant to fail."""
        settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            [self._programs / program, *arguments], cwd=self.folder, env=settings | {"MARL_CACHE": "cache"},
            capture_output=True, encoding="utf-8", errors="replace",
        )  # fmt: skip
        require(done.returncode == status, f"{program} {' '.join(map(str, arguments))}\n{done.stderr[-3000:]}")
        return done.stderr if status else done.stdout

    def install(self, requirement: str) -> None:
        # Compiling all of torch would take longer than everything else here.
        self.run("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)


def check_wheel(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        require(
            {name.partition("/")[0] for name in names} == PACKAGES, "the wheel holds more or less than the packages"
        )
        require("marl_agents/local/kernels/vectors.h" in names, "the wheel lacks the kernels' source")
        require(not any(b"BEGIN SOLUTION" in archive.read(name) for name in names), "the wheel holds a solution")


def check_base(env: Environment) -> None:
    require("No module named 'torch'" in env.run("python", "-c", "import torch", status=1), "torch is installed")
    for name in ENVIRONMENTS:
        scores = json.loads(env.run("marl", "eval", f"{name}-v0", "--policy", "expert", "--episodes", "5", "--json"))
        require((scores["episodes"], scores["success"]) == (5, 1), f"the expert of {name} scored {scores}")
    require("[train]" in env.run("marl", "train", "math_hier-v0", status=2), "marl train does not name its extra")
    marks = env.run("marl", "grade", "5", ROOT / "docs" / "course" / "a5_branching.py")
    require(marks.count("is not written yet") == 6 and "note:" not in marks, f"a starter was graded as:\n{marks}")


def check_train(env: Environment) -> None:
    env.run("marl", "train", "doctor_patient-v0", "--steps", "2", "--out", "run", *(f"--set={item}" for item in TINY))
    result = json.loads((env.folder / "run" / "result.json").read_text(encoding="utf-8"))
    require((result["steps"], result["final"]["episodes"]) == (2, 4), f"marl train gave {result}")


def main() -> None:
    for kind in sys.argv[1:] or ("wheel", "git"):
        require(kind in ("wheel", "git"), f"{kind} is neither wheel nor git")
        with tempfile.TemporaryDirectory(prefix="marl-install-") as folder:
            env, source = Environment(Path(folder)), f"git+{ROOT.as_uri()}"
            if kind == "wheel":
                env.run("pip", "wheel", "--no-deps", ROOT)
                (wheel,) = env.folder.glob("*.whl")
                check_wheel(wheel)
                source = wheel.as_uri()
            env.install(source)
            check_base(env)
            print(f"{kind}: marl eval and marl grade run with no torch", flush=True)
            # After a name and an @, some versions of pip take a git address only if it has a host.
            env.install(f"marl-envs[train] @ {source.replace('git+file:///', 'git+file://localhost/')}")
            check_train(env)
            print(f"{kind}: marl train runs with [train]", flush=True)


if __name__ == "__main__":
    main()
