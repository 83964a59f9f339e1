import csv as csv_format
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import marl_envs
from marl_agents import evaluate, load_policies, write_episodes
from marl_agents.teams import write_json
from marl_bench.cells import Audit, Cell, Score, run_folder, save
from marl_bench.comparison import compare
from marl_bench.report import Table, csv, latex, markdown, save_curves, show_comparison, viewer, write_report
from marl_bench.report.figures import band
from marl_bench.report.sources import read_results
from marl_bench.report.tables import cautions, comparison_tables
from marl_envs import DataError, UsageError

HOSTILE = (
    '</script><script>window.ran=1</script><img src="missing.png" onerror="window.ran=1"><!-- {{ 7*7 }} $\\bad{$ '
    "[/red] \x1b[2J \ud800"
)
CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


def cell(method, seed, success, environment="shop", **changes):
    def score(success):
        return Score(success=success, ci95=(0.0, 1.0), episodes=500, turns=3.0, samples=2, solved=(100, 200, 200))

    fields = {
        "request": {"seed": seed}, "steps": 2, "generated_tokens": 2000, "seconds": 1.0, "start": {"test": score(0.2)},
        "final": {"test": score(success), "hard": score(success / 2)},
        "curves": {"eval_success": [(0, 0.2), (2000 + seed, success)]},
    }  # fmt: skip
    return Cell(environment=environment, method=method, seed=seed, **fields | changes)


def saved(folder, *cells):
    for number, each in enumerate(cells):
        save(each, folder / "cells" / "e" / str(number) / "seed-0.json")
    return folder


def play(env_id, player, count, phase):
    env = marl_envs.make(env_id, level=0)
    episodes = evaluate(env, load_policies(env, player), count).episodes
    return [replace(episode, labels={"phase": phase}) for episode in episodes]


@pytest.fixture(scope="module")
def episodes():
    """Two runs' episodes: a team with tools, and one whose first move is hostile and whose turns have advantages."""
    talks = play("math_hier-v0", "expert", 2, "rl")
    talks[0] = replace(
        talks[0],
        turns=tuple(
            replace(turn, advantage=(1.5, -0.5, float("nan"))[min(turn.index, 2)], text=turn.text + HOSTILE[:-1])
            for turn in talks[0].turns
        ),
    )
    return play("ecommerce-v0", "expert", 3, "final") + play("ecommerce-v0", "idle", 2, "base"), talks


@pytest.fixture(scope="module")
def report(tmp_path_factory, episodes):
    folder = tmp_path_factory.mktemp("bench")
    levels = {"grpo": 0.4, "mine": 0.7, HOSTILE: 0.4}
    saved(folder, *(cell(m, s, level + 0.01 * s) for m, level in levels.items() for s in range(3)))
    rows = [{"role": HOSTILE, "lost": 0.25}, {"role": "reasoner", "lost": None}]
    save(Audit(kind="lazy", title=HOSTILE, tables={HOSTILE: rows}, notes=[HOSTILE]), folder / "audits" / "a.json")
    for method, own in zip(("grpo", "mine"), episodes, strict=True):
        (run := run_folder(folder, "shop", method, 0)).mkdir(parents=True)
        write_episodes(run / "episodes.jsonl", own)
    return write_report([folder])


def run(folder, seed=0, level=0, finished=True, **args):
    """The files of `marl train`."""
    folder.mkdir(parents=True)
    played = marl_envs.make("math_hier-v0", level=0)
    stage = {"sets": {"test": evaluate(played, load_policies(played, "expert"), 2).summary()}}
    config = {"env_id": "math_hier-v0", "options": {"level": level, "solo": False}, "algorithm": "grpo"}
    write_json(folder / "config.json", {**config, "args": {"seed": seed, "output_dir": str(folder), **args}})
    if finished:
        write_json(folder / "result.json", {"base": stage, "warm_start": None, "final": stage, "steps": 4})
    rows = [
        {"phase": "warm_start", "step": 1, "loss": 2.0},
        {"phase": "rl", "step": 1, "generated_tokens": 100, "success": 0.1},
        {"phase": "rl", "step": 1, "eval_success": 0.3},
        {"phase": "rl", "step": 3, "generated_tokens": 150, "success": 0.2},
    ]
    lines = "".join(json.dumps({"format_version": 1, **row}) + "\n" for row in rows)
    (folder / "metrics.jsonl").write_text(lines + ("" if finished else '{"format_ver'), encoding="utf-8")
    return folder


def test_tables_are_exported_beside_the_page(report):
    names = {f"report-{t}.{e}" for t in ("summary", "sets", "comparison", "statistics") for e in ("csv", "md", "tex")}
    assert {path.name for path in report.parent.iterdir() if path.is_file()} == {"report.html", *names}

    def rows(name):
        return list(csv_format.DictReader(io.StringIO((report.parent / f"report-{name}.csv").read_text("utf-8"))))

    assert [row["shop verdict"] for row in rows("summary")] == ["baseline", "better", "no detectable difference"]
    assert float(rows("sets")[1]["shop: hard"]) == 0.355
    assert float(rows("comparison")[1]["difference low"]) < float(rows("comparison")[1]["difference"]) == 0.3
    assert [rows("statistics")[0][name] for name in ("avg@k", "pass@k", "pass^k")] == ["0.6", "0.8", "0.4"]


def test_names_stay_text_in_every_format():
    names = ["=1+1", " @SUM(A1)", "-2+3", "a;=1", "a|b\nc", "<b>*x*</b> [l](m) `c` &amp; \\", "_a_ b_c", "[1]"]
    table = Table("t", ["+name", "n"], [[name, -0.5] for name in names])
    read = list(csv_format.reader(io.StringIO(csv(table))))
    assert [row[0] for row in read[:5]] == ["'+name", "'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1"] and read[1][1] == "-0.5"
    inlines = [token.children for token in MarkdownIt().enable("table").parse(markdown(table)) if token.children]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert [children[0].content for children in inlines[2::2]] == [" ".join(name.split()) for name in names]
    assert (
        r"{[}\textbackslash{}input\{x\} \& 5\% \$a\_b\textasciicircum{}2\$ \#\textasciitilde{} \\"
        in latex(Table("t", ["n"], [["[\\input{x} & 5% $a_b^2$\n\n#~"]])).splitlines()
    )


def test_the_terminal_shows_verdicts_and_no_markup():
    console = Console(file=(file := io.StringIO()), width=200)
    cells = [cell(method, seed, 0.5) for method in ("grpo", "[/red]\x1b[2J:smile:") for seed in range(3)]
    show_comparison(compare(cells), console)
    assert re.search(r"\[/red\]\\x1b\[2J:smile: +3 +50.0 +\+30.0 .* no detectable difference", file.getvalue())
    console.width = 80
    show_comparison(compare(replace(each, method=each.method[:5]) for each in cells), console)
    assert re.search(r"^\[/red +3 +50.0 +\+0.0 \(.*\) +1.000 +no detectable difference", file.getvalue(), re.M)


def test_unequal_budgets_and_tasks_are_pointed_out():
    cells = [
        cell("grpo", 0, 0.5),
        cell("near", 0, 0.5, generated_tokens=2100),
        cell("x", 0, 0.5, generated_tokens=4000),
    ]
    assert cautions(cells, compare(cells)) == ["On shop, x generated 4,000 tokens and grpo 2,000."]
    cells = [cells[0], cell("x", 0, 0.5, request={"eval_data": {"hard": "other.jsonl"}})]
    (caution,) = cautions(cells, compare(cells))
    assert caution == "On shop (hard), x and grpo were given different data or levels."


def test_a_learned_partner_is_pointed_out_and_the_scripted_set_has_a_baseline():
    def scored(method, seed, **successes):
        sets = {name.replace("_", "-"): cell(method, seed, rate).final["test"] for name, rate in successes.items()}
        return replace(cell(method, seed, 0), start={}, final=sets)

    plain = [scored("grpo", seed, validation=0.5) for seed in range(3)]
    learned = [scored("mrlx", seed, validation=0.9, validation_scripted=0.3) for seed in range(3)]
    comparison = compare(plain + learned)
    row = comparison.find("shop", "mrlx", "validation-scripted")
    assert (row.difference.mean, row.verdict) == (pytest.approx(-0.2), "worse")
    (caution,) = cautions(plain + learned, comparison)
    assert caution.startswith("On shop (validation), mrlx and grpo had different partners")
    assert comparison_tables(comparison)["summary"].columns == ["method", "shop (validation)"]
    other = [replace(own, request={"policy": {"customer": "noisy"}}) for own in plain]
    assert compare(other + learned).find("shop", "mrlx", "validation-scripted").difference is None


def test_a_band_covers_only_what_every_seed_reached():
    found = band([[(0, 0.0), (10, 1.0)], [(0, 0.2), (5, float("nan")), (20, 0.6)], []])
    assert np.allclose([found.tokens, found.mean, found.low, found.high], [[0, 10], [0.1, 0.7], [0, 0.4], [0.2, 1]])


def test_the_figure_takes_any_name_and_replaces_only_its_own_file(tmp_path):
    cells = [cell("_$\\bad{$ \ud800", 0, 0.5, environment="$\\bad{$")]
    assert save_curves(cells, tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert save_curves(cells, tmp_path / "a.png", ["$\\bad{$"]) == tmp_path / "a.png"
    with pytest.raises(UsageError, match="unknown environment"):
        save_curves(cells, tmp_path / "a.png", ["other"])


def test_run_folders_join_only_when_they_are_one_experiment(tmp_path):
    run(tmp_path / "a"), run(tmp_path / "b", seed=1, finished=False), run(tmp_path / "c", seed=2, learning_rate=1.0)
    run(tmp_path / "d", seed=3, learning_rate=1.0), run(tmp_path / "e", level=1)
    cells = read_results([tmp_path, tmp_path / "a"]).cells
    assert [cell.method for cell in cells] == ["grpo", "grpo", "grpo (c)", "grpo (c)", "grpo"]
    assert [cell.environment for cell in cells[-2:]] == ["math_hier-v0 (level=0)", "math_hier-v0 (level=1)"]
    assert cells[0].curves == cells[1].curves == {"success": [(100, 0.1), (400, 0.2)], "eval_success": [(100, 0.3)]}
    assert cells[0].start["test"].success == cells[0].final["test"].success == 1.0
    assert "has no final score" in write_report([tmp_path / "b"]).read_text("utf-8")


def test_benchmark_folders_pool_their_seeds_and_never_count_one_twice(tmp_path):
    contents = {"a": cell("grpo", 0, 0.5), "copy": cell("grpo", 0, 0.5), "more": cell("grpo", 1, 0.5)}
    folders = [saved(tmp_path / name, each) for name, each in (contents | {"again": cell("grpo", 0, 0.6)}).items()]
    assert [(c.method, c.seed) for c in read_results(folders).cells] == [("grpo", 0), ("grpo", 1), ("grpo (again)", 0)]


@pytest.mark.parametrize("name", ["report.html", "report-summary.csv", "report-comparison.tex"])
def test_only_its_own_files_are_replaced(tmp_path, name):
    folder = saved(tmp_path, cell("grpo", 0, 0.5, curves={}))
    assert write_report([folder]).read_bytes() == write_report([folder]).read_bytes()
    (folder / name).write_text("mine", encoding="utf-8")
    saved(folder, cell("grpo", 0, 0.9, curves={}))
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    with pytest.raises(UsageError, match="not written by marl report"):
        write_report([folder])
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before


def test_mistakes_are_named(tmp_path, monkeypatch):
    good = saved(tmp_path / "good", cell("mine", 0, 0.5, curves={}))
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([[tmp_path / "none"]], "no such folder"),
        ([[good, tmp_path / "empty"]], "holds no finished cell"),
        ([[good], None, "grpo"], "unknown baseline 'grpo'; choose from mine"),
        ([[good], good], "not written by marl report"),
        ([[good], good / "cells/e/0/seed-0.json/a.html"], "cannot write"),
        ([[saved(tmp_path / "wild", cell("a", 0, float("nan")))]], "impossible score"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_report(*arguments)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match=r"needs the \[train\] extra"):
        write_report([good])


@pytest.mark.parametrize("name", ["config.json", "result.json", "metrics.jsonl", "episodes.jsonl"])
@pytest.mark.parametrize(
    "content", ["{oops\n", "[]\n", '{"format_version": 1, "final": 3, "turns": [], "result": 0}\n']
)
def test_a_damaged_file_is_one_line(tmp_path, name, content):
    (run(tmp_path / "a") / name).write_text(content, encoding="utf-8")
    with pytest.raises(DataError, match=f"^.*{name}.*$"):
        write_report([tmp_path / "a"])


def test_the_caps_leave_every_run_and_outcome_a_share(report, monkeypatch):
    results = read_results([report.parent])
    monkeypatch.setattr(viewer, "MAX_EPISODES", 4)
    monkeypatch.setattr(viewer, "MAX_TEXT", 100)
    library = viewer.collect(results)
    kinds = [(episode["phase"], episode["outcome"]) for episode in library.episodes]
    assert kinds == [("final", "success"), ("base", "failure"), ("rl", "success"), ("rl", "success")]
    assert 100 < max(map(len, library.texts)) < 150
    monkeypatch.setattr(viewer, "MAX_BYTES", 1)
    assert len(viewer.collect(results).episodes) == 1


def test_a_report_needs_no_torch(report, tmp_path):
    code = "import sys; from marl_bench.report import *; write_report(sys.argv[1:2], sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, str(report.parent), str(tmp_path / "new" / "a.html")]
    assert "torch" not in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert (tmp_path / "new" / "a.html").read_bytes() == report.read_bytes()


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def page(tab, report):
    """The report. Whatever a test does on it must raise no error and ask for no other file."""
    problems, requests = [], []
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(report.as_uri())
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (problems, requests) == ([], [report.as_uri()])


def test_filters(page, episodes):
    def listed():
        return page.locator("#list button").count()

    assert listed() == 7 and "at most 600 episodes" in page.inner_text("#episodes")
    role = episodes[1][0].turns[0].role
    for name, value, count in [("run", "shop / grpo / seed 0", 5), ("phase", "final", 3), ("outcome", "failure", 2),
                               ("role", role, 2)]:  # fmt: skip
        page.select_option(f"#filter-{name}", value)
        assert listed() == count
        page.select_option(f"#filter-{name}", "")
    page.fill("#filter-text", "WINDOW.RAN")
    assert listed() == 1
    page.select_option("#filter-outcome", "failure")
    assert listed() == 0 and page.inner_text("#episode") == "No embedded episode matches."


def test_a_role_is_shown_its_own_view_with_calls_and_rewards(page, episodes):
    episode = episodes[0][0]
    assert page.locator(".call").count() == sum(turn.text.count("<tool_call>") for turn in episode.turns) > 0
    paid = sum(len(terms) for turn in episode.turns for terms in turn.rewards.values())
    assert page.locator(".turn .reward").count() == paid > 0
    contexts = {(turn.agent, turn.context_id): turn for turn in episode.turns}
    assert len(contexts) > len(episode.instructions)  # a delegation starts afresh
    for agent in episode.instructions:
        page.locator(".tabs button", has_text=agent).dispatch_event("click")
        lasts = [turn for turn in contexts.values() if turn.agent == agent]
        shown = page.locator(".seen pre, .turn > pre:not(.call)").all_text_contents()
        assert shown == [text for last in lasts for text in (*(m["content"] for m in episode.view(last)), last.text)]


def test_hostile_text_runs_nothing_and_turns_are_coloured(page):
    page.select_option("#filter-phase", "rl")
    assert page.locator(".turn.raised pre").text_content().endswith(HOSTILE[:-1])
    assert "advantage -0.500" in page.locator(".turn.lowered").inner_text()
    colours = page.locator(".turn").evaluate_all("turns => turns.map(turn => getComputedStyle(turn).backgroundColor)")
    assert len(set(colours[:3])) == 3
    for place in ("#results", "#legend", "#verdicts", "#audits"):
        assert HOSTILE[:100] in page.text_content(place)
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")


def test_the_legend_picks_out_a_method(page):
    page.locator("#legend button", has_text="mine").dispatch_event("click")
    assert [page.locator(f"svg .{name}").count() for name in ("line.chosen", "band.chosen", "line.faded")] == [1, 1, 2]
