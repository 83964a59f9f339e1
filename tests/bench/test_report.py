import csv as csv_format
import io
import itertools
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from marl_agents import write_episodes
from marl_agents.teams import read_json, write_json
from marl_bench.cells import run_folder
from marl_bench.comparison import compare
from marl_bench.report import comparison_tables, csv, latex, markdown, page, save_curves, viewer, write_report
from marl_bench.report.cautions import cautions
from marl_bench.report.figures import save_run_curves
from marl_bench.report.plots import curve_plots, mean_line
from marl_bench.report.sources import read_results
from marl_bench.report.tables import Rate, Table
from marl_bench.report.terminal import terminal_report
from marl_envs import DataError, UsageError
from sample_results import benchmark, cell, group, run, saved, store_profile


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return page.make_report([benchmark(tmp_path_factory.mktemp("bench"))])


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing them takes most of a report's time."""
    monkeypatch.setattr(page, "_figure_files", lambda *_: {})


def exported(report, name):
    text = report.page.with_name(f"report-{name}.csv").read_text("utf-8")
    return list(csv_format.DictReader(io.StringIO(text)))


def printed(report, width):
    Console(file=(file := io.StringIO()), width=width).print(terminal_report(report, width), crop=False)
    return file.getvalue()


def test_tables_and_figures_are_exported_beside_the_page_and_named_in_the_terminal(report):
    tables = "overall area summary sets comparison statistics seeds sweep probes breaking findings".split()
    names = {f"report-{table}.{kind}" for table in tables for kind in ("csv", "md", "tex")}
    names |= {f"report-{figure}.{kind}" for figure in ("curves", "sizes") for kind in ("pdf", "png")}
    assert {path.name for path in report.page.parent.glob("report*")} == {"report.html", *names}
    assert {*names, str(report.page)} <= set(printed(report, 40).split())
    assert report.page.with_name("report-curves.pdf").read_bytes().startswith(b"%PDF")
    assert [row["shop verdict"] for row in exported(report, "summary")] == ["", "better", "equivalent"]
    assert float(exported(report, "sets")[1]["shop: hard"]) == 0.355
    mine = exported(report, "comparison")[4]
    assert (mine["measure"], mine["faults"]) == ("final", "0")
    assert float(mine["difference low"]) < float(mine["difference"]) == 0.3
    assert [exported(report, "statistics")[0][name] for name in ("avg@k", "pass@k", "pass^k")] == ["0.6", "0.8", "0.4"]
    assert [(row["area"], row["choice"]) for row in exported(report, "sweep")] == [("0.15", ""), ("0.55", "chosen")]
    assert [row["length"] for row in exported(report, "breaking")] == ["", "6"]


def test_the_exports_have_a_row_for_each_seed(report):
    rows = [row for row in exported(report, "seeds") if (row["set"], row["method"]) == ("test", "mine")]
    assert [(row["seed"], row["start"], row["final"]) for row in rows] == [
        ("0", "0.2", "0.7"), ("1", "0.2", "0.71"), ("2", "0.2", "0.72"),
    ]  # fmt: skip
    assert float(rows[0]["area"]) == pytest.approx(0.7 - 0.5 / 8)


def test_the_verdicts_as_json_are_those_of_the_tables(report):
    found = [row for row in page.verdicts([report.page.parent])["verdicts"] if row["method"] == "mine"]
    assert [(row["environment"], row["measure"], row["verdict"]) for row in found] == [
        ("shop", "area", "better"), ("shop", "final", "better"),
    ]  # fmt: skip
    assert found[1]["ci95"][0] == pytest.approx(float(exported(report, "comparison")[4]["difference low"]))


def test_seeds_that_are_far_apart_are_shown_in_place_of_an_interval():
    cells = [cell("grpo", seed, success) for seed, success in enumerate((0.45, 1.0, 0.46))]
    cells += [cell("mine", seed, success) for seed, success in enumerate((1.0, 0.3, 0.5))]
    shown = "".join(map(markdown, comparison_tables(compare(cells)).values()))
    assert "63.7 (seeds 45, 46, 100)" in shown and "(seeds -70, +4, +55)" in shown
    assert not re.search(r"\((-100|0)\.0 to \+?100\.0\)", shown)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_table_fits_the_page_of_an_article(tmp_path):
    methods = ("grpo", "dr_mamr", "joyagents", "without-1-over-t", "frozen-patient", "threshold-0.95", "grpo-copy")
    places = itertools.product(methods, range(5), ("math", "doctor", "research", "ecommerce", "toolbench", "team"))
    cells = [cell(method, seed, 0.1 + seed * len(method + name) % 9 / 10, name) for method, seed, name in places]
    tables = list(comparison_tables(compare(cells)).values())
    for word in ("W" * 64, "m_" * 32, "0" * 64, "a few words " * 20, "<%&#$^~\\{|"):
        row = [word, word, *[Rate(-1, (-1, 1), True, "equivalent"), word] * 4]
        tables.append(Table(word, [word] * len(row), [row] * 12, f"{word} {word}", grouped=1))
    tables.append(Table("Long", ["n"], [[n] for n in range(3500)]))
    body = "\n".join(map(latex, tables))
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert not re.findall("(?:Overfull|.*Float too large).*", done.stdout)
    assert all(rf"{n:,} \\" in body for n in range(3500))


def test_names_stay_text_in_every_format():
    names = ["=1+1", " @SUM(A1)", "-2+3", "a;=1", "a|b\nc", "<b>*x*</b> [l](m) `c` &amp; \\", "_a_ b_c", "[1]"]
    table = Table("t", ["+name", "n"], [[name, -0.5] for name in names])
    read = list(csv_format.reader(io.StringIO(csv(table))))
    assert [row[0] for row in read[:5]] == ["'+name", "'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1"] and read[1][1] == "-0.5"
    inlines = [token.children for token in MarkdownIt().enable("table").parse(markdown(table)) if token.children]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert [children[0].content for children in inlines[2::2]] == [" ".join(name.split()) for name in names]
    lines = latex(Table("t", ["n"], [["[\\input{x} & 5%"], ["$a_b^2$\n\n#~"]])).splitlines()
    assert r"{[}\textbackslash{}input\{x\} \& 5\% \\" in lines
    assert r"\$a\_b\textasciicircum{}2\$ \#\textasciitilde{} \\" in lines


def test_the_terminal_shows_verdicts_and_no_markup(tmp_path, no_figures):
    cells = [cell(method, seed, 0.5) for method in ("grpo", "[/red]\x1b[2J:smile:") for seed in range(3)]
    report = page.make_report([saved(tmp_path, *cells)])
    assert re.search(
        r"^\[/red\]\\x1b\[2J:smile: +equivalent +\+0.0 \(.*\) +50.0 +3 +0 +1.000", printed(report, 200), re.M
    )
    assert re.search(r"^\[/red\]\\x1b\[2J:smile: +equivalent +\+0.0 \(.*\) *$", printed(report, 58), re.M)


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


def test_faults_are_pointed_out():
    faulty = cell("mine", 0, 0.5)
    faulty.final["hard"] = replace(faulty.final["hard"], faults=7)
    assert cautions([faulty], compare([faulty])) == [
        "On shop (hard), 7 of mine's episodes met a fault, and its score omits them."
    ]


def test_a_method_with_its_own_partner_is_compared_with_the_scripted_one():
    def scored(method, seed, **successes):
        sets = {name.replace("_", "-"): cell(method, seed, rate).final["test"] for name, rate in successes.items()}
        return replace(cell(method, seed, 0), start={}, final=sets)

    plain = [scored("grpo", seed, validation=0.5) for seed in range(3)]
    learned = [scored("mrlx", seed, validation=0.9, validation_scripted=0.3) for seed in range(3)]
    comparison = compare(plain + learned)
    row = comparison.find("shop", "mrlx")
    assert (row.difference.mean, row.verdict) == (pytest.approx(-0.2), "worse")
    for measure in ("area", "final"):
        assert comparison.find("shop", "mrlx", "validation-own-partner", measure).verdict is None
    summary = comparison_tables(comparison)["summary"]
    assert summary.columns == ["method", "shop (validation)"] and "scripted partners" in summary.note
    assert [list(plot.lines) for plot in curve_plots(plain + learned, "eval_success")] == [["grpo"], ["mrlx"]]
    other = [replace(each, request={"policy": {"customer": "noisy"}}) for each in plain] + learned
    assert cautions(other, compare(other)) == ["On shop, mrlx and grpo had different partners."]


def test_a_line_covers_only_what_every_seed_reached():
    found = mean_line([[(0, 0.0), (10, 1.0)], [(0, 0.2), (5, float("nan")), (20, 0.6)], []])
    assert [found.x, found.mean, found.low, found.high] == [[0, 10], [0.1, 0.7], [0, 0.4], [0.2, 1]]


def test_the_figure_takes_any_name_and_replaces_only_its_own_file(tmp_path):
    cells = [cell("_$\\bad{$ \ud800", 0, 0.5, environment="$\\bad{$")]
    assert save_curves(cells, tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert save_curves(cells, tmp_path / "a.png", ["$\\bad{$"]) == tmp_path / "a.png"
    for _ in range(2):
        assert save_curves(cells, tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "b.pdf").write_bytes(b"%PDF mine")
    with pytest.raises(UsageError, match="not written by marl report"):
        save_curves(cells, tmp_path / "b.pdf")
    with pytest.raises(UsageError, match="unknown environment"):
        save_curves(cells, tmp_path / "a.png", ["other"])


def test_a_run_s_own_picture_is_drawn_only_if_it_has_curves(tmp_path):
    folder = run(tmp_path / "a")
    assert save_run_curves(folder).read_bytes().startswith(b"\x89PNG")
    (folder / "metrics.jsonl").unlink()
    assert save_run_curves(folder) is None


def test_a_competitive_run_has_a_curve_of_each_role_s_wins(tmp_path):
    row = {"format_version": 1, "phase": "rl", "step": 1, "generated_tokens": 10, "first/wins": 0.75}
    (run(tmp_path / "a") / "metrics.jsonl").write_text(json.dumps(row) + "\n", encoding="utf-8")
    (plot,) = curve_plots(read_results([tmp_path]).cells, "first/wins")
    assert (plot.title, plot.lines["grpo"].mean, plot.percent) == ("math_hier-v0, first, grpo", [0.75], True)


def test_run_folders_join_only_when_they_are_one_experiment(tmp_path, no_figures):
    (
        run(tmp_path / "a", bf16=True),
        run(tmp_path / "b", seed=1, finished=False),
        run(tmp_path / "c", seed=2, learning_rate=1.0),
    )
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


@pytest.mark.parametrize("change", [{"revision": 2}, {"data_digest": "abc"}])
def test_runs_on_other_rules_or_data_are_kept_apart(tmp_path, change):
    run(tmp_path / "a"), run(tmp_path / "b", seed=1)
    write_json(tmp_path / "b" / "config.json", read_json(tmp_path / "b" / "config.json") | change)
    cells = read_results([tmp_path]).cells
    assert [cell.method for cell in cells] == ["grpo", "grpo"] and cells[0].environment != cells[1].environment
    assert page.verdicts([tmp_path])["cautions"] == [
        "math_hier-v0 was played under different rules or on different data, which are never compared."
    ]


def test_cells_from_before_requests_recorded_their_inputs_pool_with_later_ones(tmp_path):
    later = cell("grpo", 1, 0.5, request={"revision": 1, "data_digest": None, "set": {"use_cpu": True}})
    cells = read_results([saved(tmp_path / "a", cell("grpo", 0, 0.5)), saved(tmp_path / "b", later)]).cells
    assert {(cell.environment, cell.method) for cell in cells} == {("shop", "grpo")}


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


def test_mistakes_are_named(tmp_path):
    good = saved(tmp_path / "good", cell("mine", 0, 0.5, curves={}))
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([[tmp_path / "none"]], "no such folder"),
        ([[good, tmp_path / "empty"]], "holds no finished cell"),
        ([[good], None, "grpo"], "unknown baseline 'grpo'; choose from mine"),
        ([[good], good], "not written by marl report"),
        ([[good], good / "cells/e/00/seed-0.json/a.html"], "cannot write"),
        ([[saved(tmp_path / "wild", cell("a", 0, float("nan")))]], "impossible score"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_report(*arguments)
    with pytest.raises(UsageError, match="no finished cell or run to compare"):
        page.verdicts([store_profile(tmp_path / "empty")])


@pytest.mark.parametrize("name", ["config.json", "result.json", "metrics.jsonl", "episodes.jsonl", "probes.json"])
@pytest.mark.parametrize(
    "content", ["{oops\n", "[]\n", '{"format_version": 1, "final": 3, "turns": [], "result": 0}\n']
)
def test_a_damaged_file_is_one_line(tmp_path, no_figures, name, content):
    (run(tmp_path / "a") / name).write_text(content, encoding="utf-8")
    with pytest.raises(DataError, match=f"^.*{name}.*$"):
        write_report([tmp_path / "a"])


def test_the_caps_leave_every_run_and_outcome_a_share_and_every_group_whole(report, monkeypatch):
    results = read_results([report.page.parent])
    monkeypatch.setattr(viewer, "MAX_EPISODES", 5)
    monkeypatch.setattr(viewer, "MAX_TEXT", 100)
    library = viewer.collect(results)
    kinds = [(episode["phase"], episode["outcome"]) for episode in library.episodes]
    assert kinds == [("final", "success"), ("base", "failure"), *[("rl", "success")] * 3]
    assert 100 < max(map(len, library.texts)) < 150
    monkeypatch.setattr(viewer, "MAX_BYTES", 1)
    assert len(viewer.collect(results).episodes) == 1


def test_the_groups_of_a_long_run_are_spread_over_it(tmp_path, monkeypatch):
    (folder := run_folder(saved(tmp_path, cell("grpo", 0, 0.5)), "shop", "grpo", 0)).mkdir(parents=True)
    write_episodes(folder / "episodes.jsonl", [episode for step in range(8) for episode in group(step)])
    monkeypatch.setattr(viewer, "MAX_EPISODES", 10)
    steps = [episode["labels"] for episode in viewer.collect(read_results([tmp_path])).episodes]
    assert steps == [[f"step {step}"] for step in (0, 2, 4, 6) for _ in range(3)]


def test_a_report_needs_neither_torch_nor_matplotlib(report, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, matplotlib=None);"
        "from marl_bench.report import *; write_report(sys.argv[1:2], sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", code, str(report.page.parent), str(tmp_path / "report.html")], check=True)
    with_figures = report.page.read_text("utf-8")
    assert (tmp_path / "report.html").read_text("utf-8") == re.sub(r'<a href="\S+\.p(df|ng)".*?</a>', "", with_figures)
