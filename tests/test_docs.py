import re
import runpy

import pytest

import marl_envs
from marl_agents import evaluate, load_policies
from support import ROOT, finish

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.relative_to(ROOT).as_posix()}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "example.py").write_text(EXAMPLES[name], encoding="utf-8")
    assert any(not key.startswith("__") for key in runpy.run_path(str(script)))


def test_every_link_leads_to_a_file():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))]
    assert links and not [link for link in links if not (link[0].parent / link[1]).exists()]


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["reference"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == written, "run python docs/write_reference.py"


@pytest.mark.parametrize("id", marl_envs.list_envs())
def test_an_environments_page_has_the_outline_a_real_transcript_and_true_scores(id):
    page = (ROOT / "docs" / f"{id.rpartition('-')[0]}.md").read_text("utf-8")
    assert re.findall(r"^## (.*)", page, re.MULTILINE) == "Roles Transcript Rewards Levels Data Scores Limits".split()
    seed, transcript = re.search(r"reset\(seed=(\d+)\)`.\n\n```text\n(.*?)\n```", page, re.DOTALL).groups()
    env = marl_envs.make(id, level=0)
    env.reset(seed=int(seed))
    finish(env)
    assert env.transcript() == transcript
    assert all(f"`{name}`" in page.partition("## Scores")[2] for name in env.exploits)
    teacher = evaluate(env.sibling(split="test"), load_policies(env, "noisy"), 200).summary()["success"]
    assert f"| 0 | 100.0 | {100 * teacher:.1f} |" in page


def test_the_short_loop_learns():
    loop = runpy.run_path(str(ROOT / "docs" / "examples" / "short_loop.py"))
    assert loop["after"] > loop["before"] + 0.15
