import errno
import io
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from marl_agents import read_episodes
from marl_agents.teams import Member, Team
from marl_bench.cli import main
from marl_bench.cli.display import show_training
from marl_bench.runner.training import make_env
from marl_envs import make
from marl_envs.data.holdout import hold_out
from sample_results import cell, saved
from support import OWN_GAME, ROOT, chat_server, small_model

QUICK = [
    *("--set", "warm_start_steps=30", "--set", "warm_start_batch_size=4", "--set", "per_device_train_batch_size=16"),
    *("--set", "eval_episodes=6", "--set", "eval_steps=1"),
]
TIRING = """
moves = []

def tiring(observation):
    moves.append(observation)
    if len(moves) > 512:
        raise KeyboardInterrupt
    return "\\\\boxed{1}"
"""


@pytest.fixture
def marl(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["marl", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return run


def test_train_takes_the_level_of_the_run_that_it_starts_from(marl):
    stored_team("run", "math_hier-v0", ["solo"], level=2)
    assert make_env("math_hier-v0", {"model": "run"}).options["level"] == 2
    assert make_env("math_hier-v0", {"model": "run", "level": 3}).options["level"] == 3


def test_a_set_that_the_base_did_not_play_has_no_row_for_it(capsys):
    """A competitive game's team also plays its own warm start, which the base comes before."""
    scores = {"success": 0.5, "ci95": [0.25, 0.75], "tasks": 8}
    later = {"sets": {"test": scores, "test-start": scores}}
    show_training(
        {"base": {"sets": {"test": scores}}, "warm_start": later, "final": later, "steps": 1}, (), Path(), None
    )
    out = capsys.readouterr().out
    assert (out.count("base"), out.count("after RL")) == (1, 2)


def test_a_competitive_game_shows_who_won(marl):
    game = f"{ROOT / 'docs/examples/take_away.py'}:TakeAway"
    first, second = make(game).roles
    out = marl("eval", game, "--policy", "expert", "--policy", f"{second}=idle", "--episodes", 10)[1]
    assert f"{first} wins: 100.0%" in out and f"{second} wins: 0.0%" in out
    out = marl("play", game, typed="nonsense\n" * 20)[1]
    assert f"won by {second}: " in out and "gold answer" not in out and "success" not in out


def test_list_names_environments_and_algorithms(marl):
    status, out, _ = marl("list")
    assert status == 0 and all(word in out for word in ("math_hier-v0", "meta_thinker", "rema"))


def test_eval_prints_one_json_object_on_the_test_split(marl):
    status, out, _ = marl("eval", "math_hier-v0", "--policy", "expert", "--episodes", 20, "--json", "--out", "e.jsonl")
    summary = json.loads(out)
    assert (status, summary["episodes"], summary["success"], summary["faults"]) == (0, 20, 1, 0)
    assert summary["ci95"] == pytest.approx([0.8389, 1], abs=1e-4)
    assert [episode.task_id for episode in read_episodes("e.jsonl")] == [f"level1-test-{n}" for n in range(20)]


def test_eval_takes_a_users_file_policy_and_prompt(marl):
    Path("mine.py").write_text("def echo(obs):\n    return obs['messages'][0]['content']\n", encoding="utf-8")
    Path("mine.csv").write_text("Question;Answer\nOne?;1\nTwo?;2\n", encoding="utf-8")
    arguments = ["--policy", "expert", "--policy", "reasoner=mine.py:echo", "--env-arg", "prompts.reasoner=\\boxed{2}"]
    assert "50.0%" in marl("eval", "math_hier-v0", "--data", "mine.csv", *arguments)[1]


def test_eval_keeps_the_episodes_that_ended_before_it_was_stopped(marl):
    Path("mine.py").write_text(TIRING, encoding="utf-8")
    status, _, err = marl(
        "eval", "math_hier-v0", "--solo", "--policy", "mine.py:tiring", "--episodes", 600, "--out", "e.jsonl"
    )
    assert status == 130 and "keeps the 512 episodes" in err and len(list(read_episodes("e.jsonl"))) == 512


def test_a_full_disk_costs_neither_the_score_nor_the_episodes_that_fit(marl, monkeypatch):
    class Cramped(io.FileIO):
        def write(self, line):
            if super().write(line[: 20_000 - self.tell()]) < len(line):
                raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("marl_agents.records.open", Cramped, raising=False)
    status, out, err = marl("eval", "math_hier-v0", "--policy", "expert", "--episodes", 30, "--out", "e.jsonl")
    kept = len(list(read_episodes("e.jsonl")))
    assert status == 2 and "100.0%" in out and "in 30 episodes" in out and os.listdir() == ["e.jsonl"]
    assert kept and err.endswith(f"error: e.jsonl holds only {kept} of 30 episodes: No space left on device\n")


def test_an_outage_is_no_score_and_its_message_shows_no_password(marl):
    with chat_server(lambda _: (503, {"error": {"message": "down"}})) as spec:
        policy = spec.replace("//", "//me:made-up-4711@")
        status, out, err = marl("eval", "math_hier-v0", "--policy", policy, "--episodes", 2, "--set", "retries=0")
    assert status == 2 and "no episode could be scored" in err and "made-up-4711" not in out + err
    assert "made-up-4711" not in marl("eval", "math_hier-v0", "--policy", policy, "--policy", policy)[2]


def stored_team(folder, env_id, roles, **options):
    """A run of the first release, which has no list of its training tasks. Scripts stand in for its weights."""
    Path(folder, "final").mkdir(parents=True)
    Team(Path(folder, "final"), env_id, options, dict.fromkeys(roles, Member(policy="expert"))).save()


def test_eval_of_a_run_leaves_out_what_it_trained_on_wherever_that_is_now(marl):
    rows = "Aufgabe,answer\n" + "".join(f"{n} + 1,{n + 1}\n" for n in range(60))
    Path("sums.csv").write_text(rows, encoding="utf-8")
    Path("copy.csv").write_text(rows.replace("Aufgabe", "question"), encoding="utf-8")
    options = {"data": "sums.csv", "solo": True, "columns": {"question": "Aufgabe"}}
    stored_team("run", "math_hier-v0", ["solo"], **options)
    trained = {task.id for task in hold_out(make("math_hier-v0", **options), {}, rule=1).train.tasks}

    def played(data):
        assert marl("eval", "math_hier-v0", "--policy", "run", "--data", data, "--out", f"{data}.jsonl")[0] == 0
        return {episode.task_id for episode in read_episodes(f"{data}.jsonl")}

    unseen = {str(n) for n in range(60)} - trained
    assert trained and played("sums.csv") == played("copy.csv") == unseen
    Path("sums.csv").rename("run/sums.csv")
    assert played("run/sums.csv") == unseen


@pytest.mark.parametrize(
    ("published", "named"), [((), False), (("test",), False), (("validation",), False), ((), True)]
)
def test_eval_of_a_run_on_its_own_data_has_the_runs_own_splits(marl, published, named):
    Path("sums").mkdir()
    for first, name in enumerate(("train", *published)):
        rows = "".join(f"{100 * first + n} + 1,{100 * first + n + 1}\n" for n in range(60))
        Path("sums", f"{name}.csv").write_text("question,answer\n" + rows, encoding="utf-8")
    untrained = ("--steps", 0, "--set", "warm_start_steps=0", "--set", "eval_episodes=0")
    Path("exam.csv").write_text("question,answer\n0 + 1,1\n7 + 7,14\n", encoding="utf-8")
    exam = ("--eval-data", "exam.csv") if named else ()
    assert marl("train", "math_hier-v0", "--solo", "--data", "sums", "--out", "run", *untrained, *exam)[0] == 0
    sets = hold_out(make("math_hier-v0", data="sums"), {"exam": "exam.csv"} if named else {})

    def asked(split):
        flags = ("--data", "sums", "--split", split, "--out", f"{split}.jsonl", "--set", "max_completion_length=1")
        assert marl("eval", "math_hier-v0", "--policy", "run", *flags)[0] == 0
        episodes = list(read_episodes(f"{split}.jsonl"))
        assert {episode.split for episode in episodes} == {split}
        return {episode.events[0].text for episode in episodes}

    assert asked("train") == {task.question for task in sets.train.tasks}
    assert asked("validation") == {task.question for task in sets.validation.tasks}
    if not named:
        assert asked("test") == {task.question for task in sets.tests["test"].tasks}


def test_eval_of_a_run_trained_on_a_file_keeps_its_options(marl):
    Path("pages.jsonl").write_text('{"id": "a", "text": "Ida."}', encoding="utf-8")
    for name in ("asked", "other"):
        rows = [{"question": f"Who is {name} {n}?", "answer": "Ida"} for n in range(30)]
        Path(f"{name}.json").write_text(json.dumps(rows), encoding="utf-8")
    stored_team("run", "deep_research-v0", ["lead", "browser"], data="asked.json", corpus="pages.jsonl", browsers=2)
    for data in (("--data", "other.json"), ()):
        out = marl("eval", "deep_research-v0", "--policy", "run", "--episodes", 1, "--json", *data)[1]
        assert sorted(json.loads(out)["rewards"]) == ["browser_0", "browser_1", "lead_0"]


def test_report_prints_its_verdicts_as_json_and_writes_nothing(marl):
    saved(Path("out"), *(cell(method, seed, 0.5) for method in ("grpo", "solo") for seed in range(3)))
    status, out, _ = marl("report", "out", "--json")
    found = {(row["method"], row["measure"]) for row in json.loads(out)["verdicts"]}
    assert status == 0 and {("solo", "area"), ("solo", "final")} <= found and os.listdir("out") == ["cells"]


def test_play_shows_the_view_takes_moves_and_leaves_markup_alone(marl):
    Path("one.jsonl").write_text('{"question": "[bold]Six times seven?[/x]", "answer": 42}', encoding="utf-8")
    status, out, err = marl(
        "play", "math_hier-v0", "--as", "reasoner", "--data", "one.jsonl", typed="?\nso\\\n\\boxed{42}\n"
    )
    assert status == 0 and "[bold]Six times seven?[/x]" in err and "\\boxed{42}" in err
    assert "so\n    \\boxed{42}\nsuccess: right answer" in out


def test_play_has_shortcuts_for_tools_and_answers(marl):
    record = {"question": "Capital?", "answer": "Oslo", "context": [["Norway", ["Its capital is Oslo."]]]}
    Path("one.json").write_text(json.dumps([record]), encoding="utf-8")
    typed = "/serch x\n/search capital\n/visit d0\n/answer Oslo [d0]\n"
    status, out, err = marl("play", "deep_research-v0", "--as", "browser", "--data", "one.json", typed=typed)
    assert "/search QUERY" in err and "There is no /serch" in err and "Its capital is Oslo." in err
    assert status == 0 and "success: right answer" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("eval math-v9 --policy expert", "unknown environment 'math-v9'"),
        ("eval math_hier-v0 --policy boss=expert", "unknown role 'boss'"),
        ("eval math_hier-v0 --policy exprt", "unknown policy 'exprt'"),
        ("eval math_hier-v0 --policy reasoner=expert", "no policy plays meta_thinker"),
        ("eval math_hier-v0 --policy ./missing/model", "no such folder"),
        ("eval math_hier-v0 --policy openai:m", "not of the form"),
        ("eval math_hier-v0 --policy gone.py:f", "no such file"),
        ("eval math_hier-v0", "--policy"),
        ("eval math_hier-v0 --polcy expert", "--polcy"),
        ("eval math_hier-v0 --policy expert --episodes 0", "--episodes"),
        ("eval math_hier-v0 --policy expert --data bad.jsonl", "bad.jsonl, line 1"),
        ("eval math_hier-v0 --policy expert --out bad.jsonl", "exists already"),
        ("eval math_hier-v0 --policy expert --set temperature=hot", "temperature"),
        ("eval math_hier-v0 --policy expert --env-arg oops", "KEY=VALUE"),
        ("eval math_hier-v0 --policy expert --env-arg id=3", "option 'id'"),
        ('eval math_hier-v0 --policy expert --set roles={"a":1,"a":2}', "'a' is given twice"),
        ("play math_hier-v0 --as judge", "unknown role 'judge'"),
        ("play math_hier-v0", "input ended"),
        ("train math_hier-v0 --algo ppo", "unknown algorithm 'ppo'"),
        ("train math_hier-v0 --set lerning_rate=1", "did you mean learning_rate"),
        ("train math_hier-v0 --set learning_rate=fast", "learning_rate='fast'"),
        ("train math_hier-v0 --set top_p=0.8", "top_p=0.8 is not supported"),
        ("train math_hier-v0 --set optim=magic", "magic"),
        ("train math_hier-v0 --set temperature=0", "temperature above 0"),
        ("train math_hier-v0 --set context_length=8", "over the context length of 8"),
        ("train math_hier-v0 --resume --out nowhere", "no run to resume"),
        ("train math_hier-v0 --out bad.jsonl", "already holds"),
        ("train math_hier-v0 --config bad.jsonl", "bad.jsonl"),
        ("fly", "fly"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(marl, arguments, cause):
    Path("bad.jsonl").write_text("{oops", encoding="utf-8")
    status, _, err = marl(*arguments.split())
    errors = err.splitlines()[-1:] if "play" in arguments else err.splitlines()
    assert status == 2 and len(errors) == 1 and "error: " in errors[0] and cause in errors[0]
    assert not [path for path in Path().rglob("*") if path.is_file() and path.name != "bad.jsonl"]


def test_train_writes_a_whole_run_folder_that_eval_can_play(marl):
    Path("extra.jsonl").write_text('{"question": "1 + 1", "answer": 2}', encoding="utf-8")
    Path("run.yaml").write_text("algo: rema\nsteps: 9\nlearning_rate: 1e-4\neval_data: [mine=extra.jsonl]\n", "utf-8")
    status, out, err = marl(
        "train", "math_hier-v0", "--config", "run.yaml", "--steps", 2, "--eval-data", "extra.jsonl", *QUICK
    )
    run = Path("runs/math_hier-v0-1")
    config, result = (json.loads((run / name).read_bytes()) for name in ("config.json", "result.json"))
    assert status == 0 and all(words in out for words in ("base", "after warm start", "after RL", "task: 1 + 1"))
    assert (config["format_version"], config["algorithm"], config["args"]["learning_rate"]) == (2, "rema", 1e-4)
    assert "warm start" in err and "30/30" in err
    assert result["steps"] == 2 and list(result["final"]["sets"]) == ["mine", "extra"]
    assert all({"success", "ci95", "episodes"} <= result[stage].keys() for stage in ("base", "warm_start", "final"))
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")
    rows = map(json.loads, (run / "metrics.jsonl").read_bytes().splitlines())
    assert [row["step"] for row in rows if "eval_success" in row] == [0, 1, 2]
    assert marl("eval", "math_hier-v0", "--policy", run, "--episodes", 2, "--out", "e.jsonl")[0] == 0
    assert [episode.task_id for episode in read_episodes("e.jsonl")] == ["level0-test-0", "level0-test-1"]


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(marl):
    command = ["train", OWN_GAME, "--steps", "8", "--set", "save_steps=1", "--set", "weights=lora", *QUICK]
    with subprocess.Popen([sys.executable, "-m", "marl_bench", *command, "--out", "killed"]) as process:
        while not list(Path().glob("killed/checkpoint-*")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert list(Path().glob("killed/checkpoint-*")) and not Path("killed/result.json").exists()
    assert marl("train", OWN_GAME, "--out", "killed", "--resume")[0] == marl(*command, "--out", "whole")[0] == 0
    for role in ("guesser", "scout"):
        assert (
            len({Path(run, "final", role, "adapter_model.safetensors").read_bytes() for run in ("killed", "whole")})
            == 1
        )


@pytest.mark.slow
def test_eval_against_a_real_transformers_server(marl, tokenizer):
    model = str(Path("model").resolve())
    small_model(tokenizer, max_position_embeddings=2048).save_pretrained(model)
    tokenizer.save_pretrained(model)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with subprocess.Popen(command, env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.3)
            status, out, _ = marl(
                *("eval", "math_hier-v0", "--policy", f"openai:{model}@http://127.0.0.1:{port}/v1", "--episodes", 2),
                *("--env-arg", "max_turns=3", "--set", "max_completion_length=8", "--json", "--out", "e.jsonl"),
            )
        finally:
            server.kill()
    assert (status, json.loads(out)["episodes"], json.loads(out)["faults"]) == (0, 2, 0)
    assert all(turn.text.strip() for episode in read_episodes("e.jsonl") for turn in episode.turns)
