"""What the probes find about the built-in methods and about planted faults, and the `marl probe` command."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from marl_bench.comparison import judge
from marl_bench.measurements import Measurement
from marl_bench.probes.chart import chart_of
from marl_bench.probes.games import GAMES
from marl_bench.probes.learning import Learner
from marl_bench.probes.profile import ELSEWHERE, NO_BIAS, breaking_size, probe
from marl_bench.probes.studies import RATES, Method, tuned_rate
from marl_envs import UsageError
from marl_trainers import Algorithm, standardise
from marl_trainers.algorithm import BUILT_IN, find_algorithm
from marl_trainers.credit import episode_credit
from support import ROOT

POOLED = find_algorithm("grpo", {"normalisation": "pooled"})


def learner(algorithm, game):
    return Learner(find_algorithm(algorithm), chart_of(game, GAMES[game].main_size))


@cache
def areas(name, game):
    trained = learner(POOLED if name == "pooled" else name, game)
    return [trained.run(0.3, seed).area for seed in range(12 if game == "dense" else 8)]


def verdict(method, game, baseline="grpo"):
    rows = [
        Measurement(environment=game, method=name, seed=seed, measure="area", value=area)
        for name in (baseline, method)
        for seed, area in enumerate(areas(name, game))
    ]
    return judge(rows, baseline).find(game, method, measure="area").verdict


FINDINGS = [
    ("length", "rema", "worse"), ("length", "m_grpo", "worse"), ("bait", "at_grpo", "worse"),
    ("late", "at_grpo", "better"), ("late", "gigpo", "better"), ("late", "joyagents", "worse"),
    ("calls", "rloo", "better"), ("calls", "rema", "better"), ("scales", "magrpo", "worse"),
    ("partner", "c3", "better"), ("roads", "dr_mas", "better"), ("scales", "pooled", "worse"),
    ("wordy", "dr_mamr", "worse"), ("dense", "raft", "worse"), ("scales", "mappo", "worse"),
]  # fmt: skip


@pytest.mark.parametrize(("game", "method", "expected"), FINDINGS)
def test_a_built_in_method_is_told_from_grpo(game, method, expected):
    assert verdict(method, game) == expected


def test_every_built_in_but_mrlx_has_a_finding():
    """A table trains mrlx exactly as it trains grpo."""
    assert set(BUILT_IN) - {method for _, method, _ in FINDINGS} == {"grpo", "mrlx"}
    assert areas("mrlx", "bait") == areas("grpo", "bait")


def test_dr_mas_beats_pooled_normalisation():
    assert verdict("dr_mas", "roads", baseline="pooled") == "better"


def test_joyagents_no_longer_learns_to_quit():
    assert np.mean(areas("joyagents", "quit")) > 0.2


def last_turn_only(group):
    last = {episode.turns[-1].id for episode in group.episodes}
    return episode_credit(group) * [turn.id in last for turn in group.turns]


def paid_for_brevity(group):
    lengths = np.array([len(episode.turns) for episode in group.episodes])
    return group.spread({agent: standardise(group.returns(agent) - 0.1 * lengths) for agent in group.agents})


@pytest.mark.parametrize(
    ("credit", "game", "sentence"),
    [
        (lambda group: -episode_credit(group), "quit", ELSEWHERE),
        (last_turn_only, "bait", GAMES["bait"].failure),
        (paid_for_brevity, "quit", GAMES["quit"].failure),
    ],
)
def test_a_planted_fault_is_found_and_explained(credit, game, sentence):
    found = probe({"mine": Method(Algorithm(credit=credit))}, games=[game], seeds=6)["games"][game]
    assert (found["mine"]["verdict"], found["mine"]["sentence"]) == ("worse", sentence)
    assert found["grpo"]["verdict"] is None and found["grpo"]["aim"] > 0.9
    assert found["mine"]["breaks_at"] == GAMES[game].sizes[sentence != ELSEWHERE]


def test_a_costly_method_is_not_called_biased():
    found = probe({"c3": Method("c3")}, games=["quit"], seeds=6)["games"]["quit"]["c3"]
    assert (found["verdict"], found["sentence"]) == ("worse", NO_BIAS)


def test_uphill_and_aim_tell_bias_from_noise():
    biased, noisy, clean = (
        learner(name, game).direction(8) for name, game in [("rema", "length"), ("grpo", "partner"), ("c3", "partner")]
    )
    assert biased.aim < -0.9 and biased.uphill < -0.9
    assert noisy.aim > 0.8 and noisy.uphill < 0.7
    assert clean.aim > 0.95 and clean.uphill > 0.95
    assert learner("c3", "length").direction(4).aim > 0.9  # with one task per step, short batches must not weigh more
    assert learner(Algorithm(credit=lambda group: np.zeros(len(group.turns))), "quit").direction(2) is None


def test_the_rate_is_tuned_on_other_seeds_and_is_at_most_one():
    class Spy:
        def run(self, rate, seed):
            assert not isinstance(seed, int)
            return learner("grpo", "quit").run(0.0, seed)._replace(area=-abs(rate - RATES[1]))

    assert tuned_rate(Spy(), 1) == RATES[1] and max(RATES) <= 1


def test_a_run_depends_on_its_seed_alone():
    first, again = learner("gigpo", "signal"), learner("gigpo", "signal")
    assert first.run(0.3, 1) != first.run(0.3, 2) == again.run(0.3, 2)


def test_a_sampler_pays_for_what_it_only_measures_and_cannot_outrun_the_budget():
    grpo = find_algorithm("grpo")

    def wasteful(tasks, play, size, copies=7 * 8):
        play(list(tasks) * copies, measure=True)
        return grpo.sampler(tasks, play, size)

    def endless(tasks, play, size):
        while True:
            play(play.fresh(1))

    assert learner(replace(grpo, sampler=wasteful), "bait").run(0.3, 0).area < areas("grpo", "bait")[0] - 0.2
    assert learner(replace(grpo, sampler=endless), "bait").run(0.3, 0) == (0, 0)
    with pytest.raises(UsageError, match="played no turn"):
        learner(replace(grpo, sampler=lambda *_: []), "bait")


@pytest.mark.parametrize("name", ["dapo", "gspo", "ppo", "shapley"])
def test_the_manuals_examples_learn_on_a_probe(name):
    assert learner(f"{ROOT}/docs/examples/{name}.py:{name}", "scales").run(0.3, 0).final > 0.4


def test_a_method_breaks_at_the_size_from_which_on_it_fails():
    assert breaking_size({1: 0.9, 3: 0.2, 6: 0.8, 12: 0.1, 24: -1}) == 12
    assert breaking_size({0: 0.4, 1: 0.3}) == 0 and breaking_size({1: 0.4, 2: 0.5}) is None


MINE = """
import sys
from marl_trainers import Algorithm, Signal, standardise

sys.modules["torch"] = None  # as in an install without it
print("loading")

class Sure(Signal):
    def measure(self, groups, models):
        return [models.logprobs(g.turns, [e.view(t) for e in g.episodes for t in e.turns]) for g in groups]

def mine(sign: int = 1):
    return Algorithm(
        credit=lambda g: sign * g.spread({agent: standardise(g.returns(agent)) for agent in g.agents}),
        ratio="turn",
        signals={"sure": Sure()},
        objection=lambda env: "it has a partner" if env.game.supporting else None,
    )
"""


def test_the_command_needs_no_torch_and_prints_and_stores_the_profile(tmp_path):
    (tmp_path / "mine.py").write_text(MINE, "utf-8")
    flags = "--algo mine.py:mine --game quit --game partner --seeds 6 --seed 100 --jobs 2 --json --out out"
    command = [sys.executable, "-m", "marl_bench", "probe", *flags.split()]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    profile = json.loads(run.stdout)
    assert json.loads((tmp_path / "out" / "probes.json").read_text("utf-8")).items() >= profile.items()
    assert {game: list(found) for game, found in profile["games"].items()} == {
        "quit": ["grpo", "mine"],
        "partner": ["grpo"],
    }
    grpo, mine = profile["games"]["quit"].values()
    assert (mine["verdict"], mine["area"], mine["final"]) == ("equivalent", grpo["area"], grpo["final"])
    seeded = learner("grpo", "quit")
    assert grpo["area"] == pytest.approx(np.mean([seeded.run(grpo["rate"], seed).area for seed in range(100, 106)]))
    notes = "\n".join(profile["notes"])
    assert all(part in notes for part in ("it has a partner", "ratio per turn", "(sure) got log-prob", "clipping"))


def marl(capsys, monkeypatch, flags):
    from marl_bench.cli import main

    monkeypatch.setattr(sys, "argv", ["marl", "probe", "--jobs", "1", *flags.split()])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code or 0, *capsys.readouterr()


def test_the_profile_is_printed_with_its_reasons(capsys, monkeypatch):
    status, out, _ = marl(capsys, monkeypatch, "--algo grpo --set normalisation=pooled --game scales --seeds 6")
    assert status == 0 and "grpo[normalisation=pooled] against grpo" in out
    assert f"scales, worse: {GAMES['scales'].failure}" in out and GAMES["scales"].difficulty in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--algo grpoo", "unknown algorithm"), ("--game lenght", "unknown probe game"), ("--seeds 1", "from 2 to"),
        ("--seeds 100000000", "from 2 to"), ("--algo rloo --set discount=1", "discount"),
        ("--algo gigpo --set discount=7", "discount"), ("--algo own.py:grpo", "baseline's name"),
        ("--algo own.py:rloo --algo rloo", "the name rloo"), ("--out .", "exists already"),
    ],
)  # fmt: skip
def test_a_mistake_is_one_line_and_loses_nothing(flags, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "from marl_trainers import Algorithm\ngrpo = rloo = Algorithm(credit=len)", "utf-8"
    )
    (tmp_path / "probes.json").write_text("kept", "utf-8")
    status, _, error = marl(capsys, monkeypatch, flags)
    assert status == 2 and cause in error and error.count("\n") == 1
    assert (tmp_path / "probes.json").read_text("utf-8") == "kept"
