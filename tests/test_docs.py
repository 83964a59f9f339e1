import re
import runpy

import pytest
from transformers import AutoTokenizer

import marl_envs.data.tasks
from marl_agents import evaluate, load_policies
from support import ROOT, SMOL, finish, small_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.relative_to(ROOT).as_posix()}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


# What holds after each example that has no assert of its own, in the example's names.
OUTCOMES = {
    "README.md-0": "env.result.success and not env.agents",
    "docs/audits.md-0": "0 < row['rank correlation'] <= 1 and row['gradient cosine'] is None",
    "docs/benchmarks.md-0": "centred.credit is credit and centred.ratio == 'token'",
    "docs/concepts.md-0": "len(advantages) == len(group.turns) and min(advantages) < 0 < max(advantages)",
    "docs/deep_research.md-0": "env.options['search'] is by_title",
    "docs/index.md-0": "env.result.success and not env.agents",
    "docs/other_stacks.md-0": "len(episodes) == 20 and all(episode.result for episode in episodes)",
    "docs/other_stacks.md-2": "len(tasks) == 100 and set(chats['role']) == {'lead'} and all(chats['success'])",
    "docs/other_stacks.md-3": "trainer.state.global_step == 1",
    "docs/other_stacks.md-4": "env.unwrapped.game_state.turn == 1 and env.unwrapped.options['level'] == 2",
    "docs/own_algorithm.md-0": "mine.credit is centred and mine.ratio == 'token'",
    "docs/reports.md-0": "0 < gain.low < 0.117 < gain.high",
    "docs/training.md-0": "(trainer.result['steps'], trainer.result['final']['episodes']) == (2, 8)",
}  # fmt: skip


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_does_what_its_page_says(name, tmp_path, monkeypatch):
    code = EXAMPLES[name] + (f"\nassert {OUTCOMES[name]}\n" if name in OUTCOMES else "")
    assert re.search(r"^ *assert ", code, re.MULTILINE), "give the example an assert, or a row in OUTCOMES"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("marl_trainers.models.teacher.SAMPLE_EPISODES", 256)
    if SMOL in code:  # a folder of that name stands in for the hub's, with its tokenizer and a far smaller model
        tokenizer = AutoTokenizer.from_pretrained(SMOL)
        small_model(tokenizer, max_position_embeddings=8192).save_pretrained(SMOL)
        tokenizer.save_pretrained(SMOL)
        monkeypatch.setitem(marl_envs.data.tasks._SIZES, "train", 16)  # TRL's data set has a row for every task
    (script := tmp_path / "example.py").write_text(code, encoding="utf-8")
    runpy.run_path(str(script))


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
