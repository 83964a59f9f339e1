import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import pytest

from marl_agents import read_episodes
from marl_agents.teams import checkpoints, write_json
from marl_bench import cells
from marl_bench.cli import app, benchmarking
from marl_bench.report.page import verdicts
from marl_bench.runner.agenda import make_agenda
from marl_bench.runner.recipe import built_in, read_recipe
from marl_bench.runner.requests import with_flags
from marl_bench.runner.stored import Slot, locked
from marl_bench.runner.training import make_trainer
from marl_envs import UsageError
from support import chat_server, completion

GAME = """
import marl_envs

class Vowels(marl_envs.Game):
    roles = ("left", "right")

    def generate(self, rng):
        return marl_envs.Task(question=f"{rng.randrange(10**6)}", answer="")

    def read(self, record):
        return marl_envs.Task(question=record.text("question"), answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, state.task.question, sender="task")

    def apply(self, state, move):
        state = state.pay(state.agent, letters=sum(map(ord, move.public)) % 7 / 7).tell("right_0", move.public)
        won = int(state.task.question) % 2 == 0
        return state.end(won, "done") if state.turn == 2 else state.pass_to("right_0")

    def script(self, name, state, rng):
        return rng.choice("aeiou")
"""
MINE = """
import os
from pathlib import Path

from marl_trainers import Algorithm

def credit(group):
    if Path("doomed").exists() and list(Path().glob("*/runs/*/centred/*/checkpoint-2")):
        Path("doomed").unlink()
        os._exit(9)
    return group.spread({agent: group.returns(agent) - group.returns(agent).mean() for agent in group.agents})

centred = Algorithm(credit=credit)
opinionated = Algorithm(
    credit=credit,
    defaults={"weights": "lora", "memory": True, "num_generations": 4, "warm_start_learning_rate": 0.02},
)
"""
RECIPE = """
seeds: 1
tuning_seeds: 1
max_generated_tokens: 1e2
max_completion_length: 2
warm_start_steps: 2
warm_start_batch_size: 2
per_device_train_batch_size: 6
num_generations: 3
learning_rate: 1e-2
eval_episodes: 6
save_steps: 2
bf16: false
environments:
  vowels: {env: game.py:Vowels}
methods:
  grpo:
  branching: {algo: joyagents, weights: shared, memory: false}
"""
ADDED = ("--algo", "mine.py:centred")


def bench(*flags, recipe="tiny.yaml"):
    app(["bench", recipe, "--out", "out", *map(str, flags)], standalone_mode=False)


def by_method():
    return {cell.method: cell for cell in cells.read_cells(Path("out"))}


def weights(method, stage="final", folder="out"):
    return Path(folder, "runs/vowels", method, "seed-0", stage, "model.safetensors").read_bytes()


def written(pattern="**/*"):
    return {path: path.stat().st_mtime_ns for path in Path("out").glob(pattern) if path.is_file()}


def enter(folder, patch):
    patch.chdir(folder)
    for name, text in {"game.py": GAME, "mine.py": MINE, "tiny.yaml": RECIPE}.items():
        Path(name).write_text(text, encoding="utf-8")
    # These would be most of a tiny run's time.
    patch.setattr("marl_trainers.models.teacher.SAMPLE_EPISODES", 32)
    patch.setattr("marl_trainers.run.scoring._GENERATED_OPENINGS", 2)
    patch.setattr("marl_bench.report.page._figure_files", lambda *_: {})


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        enter(folder := tmp_path_factory.mktemp("bench"), patch)
        bench(*ADDED)
    return folder / "out"


@pytest.fixture
def finished(fresh, first_run):
    shutil.copytree(first_run, "out")


def test_a_new_algorithm_reaches_the_report_beside_the_baselines(finished):
    table = Path("out/report-summary.csv").read_text(encoding="utf-8")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert set(by_method()) == {"grpo", "branching", "centred"}
    assert all(method in table and method in page for method in by_method())
    assert len({weights("grpo", "start"), *map(weights, by_method())}) == 4


@pytest.mark.parametrize(
    ("algorithm", "sign"), [("joyagents", "right/model.safetensors"), ("mine.py:opinionated", "memory/left.json")]
)
def test_a_cell_has_the_weights_of_the_same_train_command(fresh, algorithm, sign):
    """The algorithms bring their own groups, weights or memory, and 6 episodes are no whole number of their groups."""
    settings = RECIPE.partition("environments")[0].replace("num_generations: 3", "").partition("tuning_seeds: 1")[2]
    Path("run.yaml").write_text(settings, encoding="utf-8")
    Path("tiny.yaml").write_text(f"{settings}seeds: 1\nenvironments: [game.py:Vowels]\nmethods: [grpo]", "utf-8")
    method = algorithm.rpartition(":")[2]
    bench("--algo", algorithm, "--only", f"*/{method}")
    app(["train", "game.py:Vowels", "--algo", algorithm, "--config", "run.yaml", "--out", "run"], standalone_mode=False)

    def stored(run, stage):
        files = [*Path(run, stage).rglob("*.safetensors"), *Path(run, stage).glob("memory/*")]
        return {file.relative_to(Path(run, stage)): file.read_bytes() for file in files}

    cell = f"out/runs/Vowels/{method}/seed-0"
    assert stored("run", "start") == stored(cell, "start") != stored(cell, "final") == stored("run", "final")
    assert Path(sign) in stored(cell, "final")


def test_methods_get_equal_tokens_not_equal_steps(finished):
    found = by_method()
    assert all(100 <= cell.generated_tokens <= 116 for cell in found.values())
    assert found["branching"].steps < found["grpo"].steps
    for cell in found.values():  # each step crosses a tenth of the budget
        tokens = [tokens for tokens, _ in cell.curves["eval_success"]]
        assert (len(tokens), tokens[0], tokens[-1]) == (cell.steps + 1, 0, cell.generated_tokens)


def test_a_seed_has_one_warm_start_and_all_share_the_held_out_tasks(finished):
    bench("--seeds", 2, "--only", "*/grpo")
    assert len({weights(method, "start") for method in ("grpo", "branching", "centred")}) == 1
    assert Path("out/runs/vowels/grpo/seed-1/start/model.safetensors").read_bytes() != weights("grpo", "start")
    scored = [
        tuple(episode.task_id for episode in read_episodes(path) if episode.labels["phase"] == phase)
        for part, phase in (("starts", "warm_start"), ("runs", "final"))
        for path in Path("out", part).rglob("episodes.jsonl")
    ]
    assert len(scored) == 2 + 4 and set(scored) == {tuple(f"level0-test-{n}" for n in range(6))}


def test_finished_cells_are_skipped(finished):
    before = written("*/**/*")
    bench(*ADDED)
    assert written("*/**/*") == before


def test_a_warm_start_that_finished_cells_used_is_not_replaced_in_silence(finished):
    def notes(seeds):
        return " ".join(make_agenda(replace(read_recipe("tiny.yaml"), seeds=seeds), Path("out")).notes)

    Path("out/cells/vowels/branching/seed-0.json").unlink()
    shutil.rmtree("out/runs")
    assert notes(2) == ""
    shutil.rmtree("out/starts")
    assert "cells of vowels seed 0, but not their warm starts" in notes(2)


@pytest.mark.slow
def test_parallel_cells_resume_after_a_kill_and_end_the_same(finished, first_run):
    for folder in (*Path("out").glob("*/vowels/centred"), *Path("out").glob("*/vowels/branching")):
        shutil.rmtree(folder)
    Path("doomed").touch()
    with pytest.raises(UsageError, match="a worker died"):
        bench(*ADDED, "--jobs", 2)
    assert "centred" not in by_method()
    kept = written("runs/*/centred/*/start/*")
    with pytest.raises(UsageError, match="ran with another max_generated_tokens"):
        bench(*ADDED, "--only", "*/centred", "--set", "max_generated_tokens=50")
    bench(*ADDED)
    assert kept and written("runs/*/centred/*/start/*") == kept
    for expected in cells.read_cells(first_run):
        cell = by_method()[expected.method]
        assert (cell.steps, cell.generated_tokens, cell.curves) == (
            expected.steps, expected.generated_tokens, expected.curves,
        )  # fmt: skip


def test_an_edited_algorithm_does_not_keep_its_old_results(finished):
    Path("mine.py").write_text(MINE.replace(".mean()", ".max()"), encoding="utf-8")
    old, others = weights("centred"), written("cells/*/grpo/*") | written("starts/**/*")
    with pytest.raises(UsageError, match=r"vowels/centred/0 .* ran with another algo_file"):
        bench(*ADDED)
    assert weights("centred") == old
    bench(*ADDED, "--redo")
    assert weights("centred") != old and written("cells/*/grpo/*") | written("starts/**/*") == others


def test_a_bug_in_one_algorithm_costs_only_its_cell_and_leaves_a_traceback(finished):
    Path("bug.py").write_text("from marl_trainers import *\nbug = Algorithm(credit=lambda _: 1 / 0)", encoding="utf-8")
    Path("out/report.html").unlink()
    with pytest.raises(UsageError, match="vowels/bug/0 failed: ZeroDivisionError"):
        bench("--algo", "bug.py:bug")
    assert 'bug.py", line 2' in Path("out/errors.log").read_text(encoding="utf-8")
    assert len(by_method()) == 3 and Path("out/report.html").exists()
    Path("bug.py").write_text(MINE.replace("centred =", "bug ="), encoding="utf-8")  # nothing is lost, so no --redo
    recipe = read_recipe("tiny.yaml").with_algorithms(["bug.py:bug"])
    assert [step.name for step in make_agenda(recipe, Path("out")).steps] == ["vowels/bug/0"]


def test_an_evaluation_set_is_added_without_retraining(finished):
    for name in ("more", "else"):
        questions(f"{name}.jsonl", (2, 4, 6, 7))
    before, weights_written = by_method(), written("runs/*/*/seed-0/**/*")
    bench(*ADDED, "--eval-data", "more.jsonl")
    assert written("runs/*/*/seed-0/**/*") == weights_written
    for method, cell in by_method().items():
        assert cell.final["test"] == before[method].final["test"]
        assert (cell.start["more"].episodes, cell.final["more"].success) == (4, 0.75)
    assert "vowels: more" in Path("out/report-sets.csv").read_text(encoding="utf-8")
    scored = written("cells/**/*")
    bench("--eval-data", "more.jsonl")
    assert written("cells/**/*") == scored
    for clash in ("more=else.jsonl", "test=else.jsonl"):
        with pytest.raises(UsageError, match="another set named"):
            bench("--eval-data", clash)
    questions("more.jsonl", (2, 3, 5, 7))
    with pytest.raises(UsageError, match=r"more\.jsonl has changed"):
        bench("--eval-data", "more.jsonl")
    bench("--eval-data", "more.jsonl", "--redo", "--only", "*/grpo")
    assert by_method()["grpo"].final["more"].success == 0.25 and written("runs/*/*/seed-0/**/*") == weights_written


def test_validation_leaves_the_test_split_untouched(fresh, monkeypatch):
    from marl_envs import GameEnv

    played, step = set(), GameEnv.step

    def watched(env, move):
        played.add(env.options["split"])
        step(env, move)

    monkeypatch.setattr(GameEnv, "step", watched)
    app(["bench", "tiny.yaml", "--validation", "--only", "*/grpo"], standalone_mode=False)
    (cell,) = cells.read_cells(Path("runs/tiny-validation"))
    assert played == {"train", "validation"} and list(cell.start) == list(cell.final) == ["validation"]


def test_a_second_task_waits_for_the_cell_and_keeps_it(finished):
    cell, run = Path("out/cells/vowels/grpo/seed-0.json"), Path("out/runs/vowels/grpo/seed-0")
    cell.rename("cell.json")
    run.rename("run")
    (step,) = make_agenda(read_recipe("tiny.yaml"), Path("out")).steps
    with ThreadPoolExecutor(1) as second:
        with locked(run):
            waiting = second.submit(step.function, step.folder, step.job)
            assert not wait([waiting], timeout=0.3).done and not run.exists()
            Path("cell.json").rename(cell)
            content = cell.read_bytes()
        waiting.result()
    assert cell.read_bytes() == content and not run.exists()


def test_each_cell_has_a_run_name_of_its_own(finished):
    names = {json.loads(path.read_bytes())["args"]["run_name"] for path in Path("out").glob("runs/*/*/*/config.json")}
    assert names == {f"vowels/{method}/0" for method in by_method()}


def questions(name, numbers):
    rows = [json.dumps({"question": str(number), "answer": "a"}) for number in numbers]
    Path(name).write_text("\n".join(rows), encoding="utf-8")


def edit_cell(method, change, folder="out"):
    path = Path(folder, "cells/vowels", method, "seed-0.json")
    cell = json.loads(path.read_bytes())
    change(cell)
    path.write_text(json.dumps(cell), encoding="utf-8")


def test_changed_data_is_noticed_and_no_secret_is_stored(fresh, capsys):
    questions("mine.jsonl", range(60))
    with chat_server(lambda _: completion("a")) as spec:
        policy = {"right": spec.replace("//", "//me:made-up-4711@")}
        Path("tiny.yaml").write_text(f"{RECIPE}steps: 1\npolicy: {json.dumps(policy)}", encoding="utf-8")
        flags = ("--data", "mine.jsonl", "--only", "*/grpo", "--set", "hub_token=made-up-4711")
        bench(*flags)
        bench(*flags)
    assert not [path for path in written() if b"made-up-4711" in path.read_bytes()]
    assert "made-up-4711" not in "".join(capsys.readouterr())
    questions("mine.jsonl", range(1, 61))
    with pytest.raises(UsageError, match="ran with another data_digest;"):
        bench(*flags)


def test_a_model_folder_that_was_trained_again_is_noticed(fresh):
    def planned():
        recipe = replace(read_recipe("tiny.yaml"), overrides={"model": "model"})
        return make_agenda(recipe, Path("out")).steps[0]

    Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(b"first")
    first = planned()
    (slot := Slot(Path("out"), first.job)).begin_anew()
    slot.run.checkpoint(2).mkdir()
    Path("model/model.safetensors").write_bytes(b"second")
    with pytest.raises(UsageError, match="ran with another model_digest;"):
        planned()
    shutil.rmtree("out")
    assert planned().name != first.name  # the warm start is not reused either


def test_a_cell_of_format_1_goes_on_from_the_model_that_it_began_with(fresh):
    """Such a cell took the weights of its warm start as its model, and stored only the resolved settings."""
    (job,) = read_recipe("tiny.yaml").jobs(["*/grpo"])
    start, run = Path("out/starts/vowels-01234567/seed-0").resolve(), Path("out/runs/vowels/grpo/seed-0")
    make_trainer(job.request["env"], job.request | {"steps": 0, "out": start}).train()
    flags = {"model": str(start / "final"), "level": 0, "out": run, "set": {"warm_start_steps": 0, "score_base": False}}
    make_trainer(job.request["env"], with_flags(job.request, flags)).train()
    whole, config = weights("grpo"), json.loads((run / "config.json").read_bytes())
    write_json(
        run / "config.json", {name: value for name, value in config.items() if name not in ("asked", "revision")}
    )
    write_json(run / "request.json", {"request": job.request})
    (run / "result.json").unlink()
    for part in (run / "final", checkpoints(run)[-1]):
        shutil.rmtree(part)
    bench("--only", "*/grpo")
    assert weights("grpo") == whole and by_method()["grpo"].start["test"].episodes == 6
    assert len(list(Path("out/starts").iterdir())) == 1


def test_only_where_a_cell_runs_may_change_freely(finished):
    def agenda(redo=False, **settings):
        return make_agenda(
            replace(read_recipe("tiny.yaml"), overrides={"set": settings}), Path("out"), ["*/grpo"], redo=redo
        )

    assert not agenda(True, server_kwargs={"timeout": 5}).steps and not agenda(eval_steps=1).steps
    assert [step.name for step in agenda(True, eval_steps=1).steps] == ["vowels/grpo/0"]
    Path("mine.py").write_text(f"{MINE}def logged(log_base: int = 2): return centred", encoding="utf-8")
    Path("tiny.yaml").write_text(RECIPE.replace("  grpo:", "  grpo: {algo: mine.py:logged}"), encoding="utf-8")
    edit_cell("grpo", lambda cell: cell.update(request=agenda(True).steps[0].job.request))
    with pytest.raises(UsageError, match="ran with another log_base;"):
        agenda(log_base=3)


def test_a_revised_game_is_noticed(finished, monkeypatch):
    monkeypatch.setattr("marl_envs.Game.revision", 2)
    with pytest.raises(UsageError, match="ran with another revision;"):
        bench()
    for method in ("grpo", "branching"):  # as the first release stored them
        edit_cell(method, lambda cell: [cell["request"].pop(name) for name in ("revision", "data_digest")])
    kept, redone = (make_agenda(read_recipe("tiny.yaml"), Path("out"), redo=redo) for redo in (False, True))
    assert not kept.steps and "earlier revision" in kept.notes[0]
    assert [step.name for step in redone.steps if step.kind == "cell"] == ["vowels/grpo/0", "vowels/branching/0"]


def test_a_stored_cell_with_no_score_is_not_finished(finished):
    edit_cell("grpo", lambda cell: cell.update(final={}))
    assert [step.name for step in make_agenda(read_recipe("tiny.yaml"), Path("out")).steps] == ["vowels/grpo/0"]


def test_a_full_disk_stops_the_benchmark_with_one_line(finished, capsys):
    full = "def credit(_): raise OSError(28, 'No space left on device')\na = b = Algorithm(credit=credit)"
    Path("full.py").write_text(f"from marl_trainers import Algorithm\n{full}", encoding="utf-8")
    with pytest.raises(UsageError, match=r"vowels/a/0 stopped: .*disk is full"):
        bench("--algo", "full.py:a", "--algo", "full.py:b")
    assert not Path("out/runs/vowels/b").exists() and not Path("out/errors.log").exists()
    assert not capsys.readouterr().err


def test_a_dry_run_lists_cells_from_the_first_seed_and_writes_nothing(finished, capsys):
    before = written()
    bench("--dry-run", "--seeds", 2, "--only", "*/grpo")
    assert capsys.readouterr().out.splitlines()[:2] == ["vowels/grpo/0  finished", "vowels/grpo/1  to run, 100 tokens"]
    bench("--dry-run", "--seed", 7, "--seeds", 2, "--algo", "mine.py:centred", "--set", "beta=[0, 0.1, 0.2]")
    out = capsys.readouterr().out
    assert "vowels/centred/8  to run with the best of 3" in out and "/6 " not in out and "/9 " not in out
    assert "6 cells, 9 trials and 3 warm starts" in out and "1,500 tokens" in out and "minutes" in out
    assert written() == before


@pytest.mark.parametrize(
    ("keys", "flags", "listed"),
    [
        ("", ADDED, ["grpo/0", "branching/0", "centred/0"]),
        ("always: [grpo]", (), ["grpo/0", "branching/0"]),
        ("always: [grpo]", ADDED, ["grpo/0", "centred/0"]),
        ("always: [grpo]\nfirst_seed: 100", ("--algo", "branching"), ["grpo/100", "branching/100"]),
        ("always: [grpo]\nfirst_seed: 100", ("--algo", "grpo", "--seed", 0), ["grpo/0"]),
    ],
)
def test_a_recipe_says_which_methods_always_run_and_from_which_seed(fresh, capsys, keys, flags, listed):
    Path("tiny.yaml").write_text(RECIPE + keys, encoding="utf-8")
    bench("--dry-run", *flags)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0].removeprefix("vowels/") for line in lines if line.startswith("vowels/")] == listed


@pytest.fixture
def shipping(fresh, first_run, monkeypatch):
    """`tiny` is a built-in recipe, and the first run's cells of its two methods come with it."""
    Path("tiny.yaml").write_text(f"{RECIPE}always: [grpo]", encoding="utf-8")
    shutil.copytree(first_run / "cells", "package/tiny/cells", ignore=shutil.ignore_patterns("centred"))
    monkeypatch.setattr("marl_bench.runner.recipe.FOLDER", Path())
    monkeypatch.setattr("marl_bench.runner.recipe.SHIPPED", Path("package"))


def origins():
    return {method: "shipped" if cell.shipped else "here" for method, cell in by_method().items()}


def test_a_user_runs_only_their_own_cells_beside_the_shipped_ones(shipping, first_run, capsys):
    bench(*ADDED, "--dry-run", recipe="tiny")
    assert capsys.readouterr().out.splitlines()[:3] == [
        "vowels/grpo/0  shipped, if the warm start here scores alike",
        "vowels/centred/0  to run, 100 tokens",
        "To run: 1 cells, 0 trials and 1 warm starts.",
    ]
    bench(*ADDED, recipe="tiny")
    assert origins() == {"centred": "here", "grpo": "shipped", "branching": "shipped"}
    assert [path.name for path in Path("out/runs/vowels").iterdir()] == ["centred"]
    ours, theirs = verdicts([Path("out")]), verdicts([first_run])
    assert sorted(map(str, ours["verdicts"])) == sorted(map(str, theirs["verdicts"]))
    assert "supplied 2 of the 3 cells, for branching, grpo." in ours["cautions"][-1]

    bench("--algo", "branching", recipe="tiny")
    assert origins() == {"centred": "here", "grpo": "shipped", "branching": "here"}
    for flags in ((), ("--algo", "grpo"), (*ADDED, "--no-shipped")):
        capsys.readouterr()
        bench(*flags, "--dry-run", recipe="tiny")
        assert "vowels/grpo/0  to run" in capsys.readouterr().out
    bench(recipe="tiny")
    assert set(origins().values()) == {"here"} and not written("shipped/**/*")


def test_shipped_cells_give_way_when_the_warm_start_here_scores_otherwise(shipping, capsys):
    bench("--shipped", recipe="tiny")
    assert origins() == {"grpo": "shipped", "branching": "shipped"}
    shutil.rmtree("out/starts")
    edit_cell("grpo", lambda cell: cell["start"]["test"].update(success=0.97), "package/tiny")
    bench("--shipped", recipe="tiny")
    assert origins() == {"grpo": "here"}
    assert "scores over 2.5 points apart from theirs. So grpo runs here on vowels seed 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "revision", "cause"),
    [
        (("--seed", 5), 1, "the package has none for these seeds"),
        (("--set", "beta=0.1"), 1, "another beta"),
        (("--set", "eval_steps=1"), 1, "another eval_steps"),
        (("--validation",), 1, "another eval_split"),
        (("--eval-data", "more.jsonl"), 1, "no weights to score"),
        ((), 2, "another revision"),
    ],
)
def test_a_user_is_told_why_shipped_cells_are_not_comparable(shipping, capsys, monkeypatch, flags, revision, cause):
    questions("more.jsonl", (2, 4))
    monkeypatch.setattr("marl_envs.Game.revision", revision)
    bench(*ADDED, "--dry-run", *flags, recipe="tiny")
    out, notes = capsys.readouterr()
    assert cause in notes and "shipped" not in out and "To run: 2 cells" in out


def test_the_baseline_is_not_tuned_again_if_its_sweep_is_shipped(shipping, capsys):
    def swept(cell):
        cell["sweep"] = [{"settings": {"beta": beta}, "areas": [beta], "chosen": beta > 0} for beta in (0, 0.1)]
        cell["request"]["set"]["beta"] = 0.1

    edit_cell("grpo", swept, "package/tiny")
    for grid, cost in (("[0, 0.1]", "1 cells, 2 trials"), ("[0, 0.1, 0.2]", "2 cells, 6 trials")):
        bench(*ADDED, "--dry-run", "--set", f"beta={grid}", recipe="tiny")
        assert cost in capsys.readouterr().out


def test_a_method_with_no_rl_has_a_final_verdict_and_no_area(finished, capsys):
    Path("tiny.yaml").write_text(f"{RECIPE}  sft: {{algo: grpo, warm_start_successes_only: true, steps: 0}}", "utf-8")
    bench("--dry-run")
    assert "vowels/sft/0  to run, no RL" in capsys.readouterr().out
    bench()
    found = verdicts([Path("out")])
    assert [row["measure"] for row in found["verdicts"] if row["method"] == "sft"] == ["final"]
    assert by_method()["sft"].generated_tokens == 0 and "sft" not in " ".join(found["cautions"])
    assert "sft" in Path("out/report-summary.csv").read_text(encoding="utf-8")


def test_a_copy_has_the_same_warm_start_and_other_randomness_in_rl(finished):
    Path("tiny.yaml").write_text(f"{RECIPE}  grpo-copy: {{algo: grpo, data_seed: 1}}", encoding="utf-8")
    bench()
    assert weights("grpo-copy", "start") == weights("grpo", "start") and weights("grpo-copy") != weights("grpo")
    assert len(list(Path("out/starts").iterdir())) == 1


def test_the_audit_of_a_recipe_plays_the_trained_team_where_its_weights_are_kept(finished, capsys):
    def checks():
        app(["audit", "recipe", "tiny.yaml", "out", "--json"], standalone_mode=False)
        return {row["check"]: row["result"] for row in json.loads(capsys.readouterr().out)["checks"]}

    assert checks()["trained roles"] == "failed"  # no move changes who wins
    shutil.rmtree("out/runs")
    assert "trained roles" not in checks()


def test_a_sweep_chooses_on_validation_and_only_the_best_plays_the_test_split(fresh):
    Path("game.py").write_text(GAME.replace("int(state.task.question) % 2 == 0", "move.public in {*'aeiou'}"), "utf-8")
    swept = {"warm_start_steps": 20, "learning_rate": [1, 0]}
    bench("--only", "*/grpo", *(f"--set={name}={value}" for name, value in swept.items()))
    (cell,) = by_method().values()
    ruinous, still = cell.sweep
    assert (ruinous.settings, ruinous.chosen, still.chosen) == ({"learning_rate": 1}, False, True)
    assert ruinous.areas[0] < still.areas[0] == 1
    assert (cell.seed, cell.request["set"]["learning_rate"], list(cell.final)) == (0, 0, ["test"])
    played = [episode for path in Path("out/tuning").rglob("episodes.jsonl") for episode in read_episodes(path)]
    assert {episode.task_id.split("-")[1] for episode in played} == {"train", "validation"}
    recipe = replace(read_recipe("tiny.yaml"), seeds=2, overrides={"set": swept})
    more_seeds = make_agenda(recipe, Path("out"), ["*/grpo"])
    assert not more_seeds.tuning and more_seeds.steps[-1].job.request["set"]["learning_rate"] == 0


def test_a_grid_for_one_method_alone_is_pointed_out(fresh):
    Path("tiny.yaml").write_text(RECIPE.replace("  grpo:", "  grpo: {beta: [0, 1], report_to: []}"), encoding="utf-8")
    agenda = make_agenda(read_recipe("tiny.yaml"), Path("out"))
    assert "more tuning" in agenda.notes[0] and [str(job) for job in agenda.undecided] == ["vowels/grpo/0"]


@pytest.mark.parametrize("name", built_in())
def test_built_in_recipes_plan_with_a_token_budget_for_every_cell(name, tmp_path):
    recipe = replace(read_recipe(name), seeds=1, shipped=None)
    jobs, agenda = list(recipe.jobs()), make_agenda(recipe, tmp_path)
    left_out = {str(job) for job in jobs} - {step.name for step in agenda.steps}
    assert left_out == ({"doctor/m_grpo/100", "doctor/magrpo/100"} if name == "core" else set())  # they need a team
    budgets = {(job.environment, job.request["set"]["max_generated_tokens"]) for job in jobs}
    assert len(budgets) == len({job.environment for job in jobs})


GOOD = "environments: [math_hier-v0]\nmethods: [grpo]\n"


@pytest.mark.parametrize(
    ("recipe", "flags", "message"),
    [
        ("methods: [grpo]", (), "needs environments"),
        ("environments: [math_hier-v0\nmethods: [grpo]", (), "line 2"),
        ("environments: [math]\nmethods: [grpo]", (), "unknown environment 'math'"),
        ("environments: [math_hier-v0]\nmethods: [grpo, gpro]", (), "unknown algorithm 'gpro'"),
        ("environments: [math_hier-v0]\nmethods: {../up: {algo: grpo}}", (), "cannot name a folder"),
        ("environments: {math_hier-v0: {methods: [rema]}}\nmethods: [grpo]", (), "'rema'; choose from grpo"),
        (GOOD + "seeds: [1, 2]", (), "the number of seeds"),
        (GOOD + "first_seed: -1", (), "first_seed"),
        (GOOD + "always: [gpro]", (), "under always .* 'gpro'; choose from grpo"),
        (GOOD + "seed: 1", (), "chooses each cell's seed"),
        (GOOD + "learning_rat: 1", (), "did you mean learning_rate"),
        (GOOD + "max_generated_tokens: lots", (), "max_generated_tokens='lots'"),
        (GOOD + "methods: [rema]", (), "line 3: methods is given twice"),
        ("environments: [math_hier-v0]\nmethods: [grpo, mine.py:GRPO]", (), "two methods are named GRPO"),
        (GOOD + "algo: rema", (), "an algo goes under methods"),
        (GOOD + "policy: {reasner: frozen}", (), "unknown role 'reasner'"),
        (GOOD + "policy: {reasoner: 3}", (), "policy=.*valid string"),
        (GOOD + "env_arg: {1: 1}", (), "option '1'"),
        (GOOD + "steps: -1", (), "at least 0"),
        (GOOD + "eval_data: missing.jsonl", (), "missing.jsonl"),
        ("environments: [doctor_patient-v0]\nmethods: [magrpo]", (), "no method applies"),
        (GOOD + "eval_episodes: 0", (), "eval_episodes above 0"),
        (GOOD + "max_generated_tokens: [10, 20]", (), "cannot be swept"),
        (GOOD + "learning_rate: []", (), "needs values"),
        (GOOD + "learning_rate: [1e-4, fast]", (), "learning_rate='fast'"),
        (GOOD, ("--algo", "mine.py:GRPO"), "has a method named grpo already"),
        (GOOD, ("--shipped",), "leave out --shipped"),
        (GOOD, ("--only", "maths"), "no cell matches"),
        (GOOD, ("--algo", "mine.py:missing"), "defines no 'missing'"),
        (GOOD, ("--algo", "mine.py:grpo"), "has a method named grpo already"),
        (GOOD, ("--eval-data", "missing.jsonl"), "missing.jsonl"),
        (GOOD, ("--validation", "--eval-data", "more.jsonl"), "leave out --eval-data"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_runs(fresh, recipe, flags, message):
    Path("bad.yaml").write_text(recipe, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        bench(*flags, recipe="bad.yaml")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("key", "flags", "cores", "expected"),
    [
        ("", [], 8, 1),
        ("jobs: 5", [], 8, 5),
        ("jobs: 5", [], 2, 2),
        ("jobs: 5", ["--jobs", 7], 2, 7),
        ("jobs: 5", ["--jobs", 1], 8, 1),
        ("jobs: 5", ["--model", "large"], 8, 1),
        ("jobs: 5", ["--gpus-per-cell", 1], 8, 1),
    ],
)
def test_a_recipe_says_how_many_cells_run_at_once(tmp_path, monkeypatch, key, flags, cores, expected):
    recipe, counts = tmp_path / "recipe.yaml", []
    recipe.write_text(f"{key}\nenvironments: [math_hier-v0]\nmethods: [grpo]", encoding="utf-8")
    monkeypatch.setattr("marl_bench.cores.cores", lambda: cores)
    monkeypatch.setattr(benchmarking, "run_cells", lambda _, __, workers: counts.append(workers.count))
    app(["bench", str(recipe), "--out", str(tmp_path / "out"), *map(str, flags)], standalone_mode=False)
    assert counts == [expected]
    assert "jobs" not in next(read_recipe(str(recipe)).jobs()).request["set"]  # so stored cells stay valid
