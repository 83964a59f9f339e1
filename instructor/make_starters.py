"""Write docs/course/*.py from the solutions: python instructor/make_starters.py

A block from BEGIN SOLUTION to END SOLUTION becomes its STARTER lines or, with none, `raise NotImplementedError`.
"""

import re
from pathlib import Path

SOLUTIONS = Path(__file__).with_name("solutions")
STARTERS = Path(__file__).parents[1] / "docs" / "course"
_BLOCK = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)# END SOLUTION\n", re.DOTALL | re.MULTILINE)


def starter(solution: str) -> str:
    def blank(block: re.Match[str]) -> str:
        lines = re.findall(r"# STARTER: (.*)", block[2]) or ["raise NotImplementedError"]
        return "".join(f"{block[1]}{line}\n" for line in lines)

    return _BLOCK.sub(blank, solution)


if __name__ == "__main__":
    for path in sorted(SOLUTIONS.glob("*.py")):
        (STARTERS / path.name).write_text(starter(path.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
