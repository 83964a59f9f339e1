import itertools
import subprocess
import sys
from functools import cache
from random import Random

import numpy as np
import pytest

import marl_envs
from marl_agents import Sampling, load_policies, rollout
from marl_agents.rollouts import started
from marl_bench import audit_credit, audit_lazy
from marl_bench.audits.forks import true_advantages
from marl_bench.cells import read_audits
from marl_bench.cli import app
from marl_envs import UsageError
from marl_trainers import Algorithm
from marl_trainers.algorithm import find_algorithm
from support import OWN_GAME, plain_logprobs, small_model

MOVES = 3


@cache
def prize(question, agent, digits):
    """Each agent has its own table of returns."""
    return sum(Random(f"{question}/{agent}/{digits[:end]}").random() for end in range(1, MOVES + 1))


@cache
def value(question, agent, digits):
    """The exact expected return under uniform play."""
    endings = itertools.product("012", repeat=MOVES - len(digits))
    return np.mean([prize(question, agent, digits + "".join(ending)) for ending in endings])


def exact_advantage(episode, turn):
    question, digits = episode.env.game_state.task.question, episode.env.game_state.data
    return value(question, turn.agent, digits[: turn.index + 1]) - value(question, turn.agent, digits[: turn.index])


class Digits(marl_envs.Game):
    """Two roles pick three digits in turn. Any text stands for a digit, so an untrained model can play."""

    roles = ("left", "right")

    def generate(self, rng):
        return marl_envs.Task(question=f"{rng.randrange(10**6)}", answer="")

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell(self.agents, state.task.question, sender="task").with_data("")

    def apply(self, state, move):
        other = next(agent for agent in self.agents if agent != state.agent)
        digit = str(sum(map(ord, move.public)) % 3)
        state = state.with_data(state.data + digit).tell(other, digit).pass_to(other)
        if state.turn < MOVES:
            return state
        for agent in self.agents:
            state = state.pay(agent, prize=prize(state.task.question, agent, state.data))
        return state.end(True, "done")

    def script(self, name, state, rng):
        return rng.choice("012")


def exact_credit(group):
    found = {turn.id: exact_advantage(episode, turn) for episode in group.episodes for turn in episode.turns}
    return np.array([found[turn.id] for turn in group.turns])


def shuffled_credit(group):
    return np.random.default_rng(int(group.episodes[0].env.game_state.task.question)).permutation(exact_credit(group))


EXACT, SHUFFLED = Algorithm(credit=exact_credit), Algorithm(credit=shuffled_credit)


def rows(audit):
    """Every table's columns, by each row's first."""
    found = {}
    for row in itertools.chain(*audit.tables.values()):
        found.setdefault(next(iter(row.values())), {}).update(row)
    return found


@pytest.fixture(scope="module")
def digits():
    return marl_envs.make(Digits)


def test_forks_find_the_enumerated_advantages_of_the_acting_agent(digits):
    policies = load_policies(digits, "noisy")
    turns = [(episode, turn) for episode in rollout(started(digits, range(3)), policies) for turn in episode.turns]
    found = true_advantages(turns, policies, 400, 0, None).halves.mean(axis=1)
    exact = [exact_advantage(*own) for own in turns]
    assert np.std(exact) > 0.2
    assert found == pytest.approx(exact, abs=0.08)


def test_exact_credit_ranks_first_and_shuffled_credit_last(digits):
    algorithms = {"shuffled": SHUFFLED, "grpo": "grpo", "exact": EXACT, "joyagents": find_algorithm("joyagents")}
    found = rows(audit_credit(digits, load_policies(digits, "noisy"), algorithms, tasks=10, forks=16))
    first, *_, last = found
    assert (first, last) == ("exact", "shuffled")
    exact, grpo, shuffled, branching = (found[name] for name in ("exact", "grpo", "shuffled", "joyagents"))
    assert exact["sign agreement"] > 0.95 > grpo["sign agreement"] > 0.6 > shuffled["sign agreement"]
    low, high = map(float, shuffled["95% interval"].split(" to "))
    assert -0.3 < low < 0 < high < 0.3
    # Eight whole episodes a task, against one episode and four more from each of its three moves.
    assert (grpo["turns scored"], grpo["moves played"]) == (10 * 8 * 3, 10 * 8 * 3)
    assert (branching["turns scored"], branching["moves played"]) == (10 * 5 * 3, 10 * (3 + 4 * (3 + 2 + 1)))
    assert all(row["gradient cosine"] is None for row in found.values())


@pytest.mark.parametrize("forks", [4, 16])
def test_the_ceiling_is_what_exact_credit_scores(digits, forks):
    row = rows(audit_credit(digits, load_policies(digits, "noisy"), {"exact": EXACT}, tasks=20, forks=forks))["exact"]
    assert row["rank correlation"] == pytest.approx(row["rank ceiling"], abs=0.05)
    assert (row["rank ceiling"] > 0.9) == (forks == 16)


def test_what_cannot_be_scored_is_none_with_a_note(digits):
    algorithms = {
        "flat": Algorithm(credit=lambda group: np.zeros(len(group.turns))),
        "dr_mamr": "dr_mamr",
        "picky": Algorithm(credit=exact_credit, objection=lambda env: "it needs three roles"),
        "grpo": "grpo",
    }
    audit = audit_credit(digits, load_policies(digits, "noisy"), algorithms, tasks=2, forks=4)
    found = rows(audit)
    assert [name for name, row in found.items() if row["rank correlation"] is not None] == ["grpo"]
    assert found["flat"]["sign agreement"] == 0.5
    assert "dr_mamr is skipped: its signals need a local model." in audit.notes
    assert "picky is skipped: it needs three roles." in audit.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [({"forks": 5}, "even"), ({"tasks": 0}, "at least 1 task"), ({"group_size": 1}, "at least 2 episodes")],
)
def test_bad_sizes_are_refused(digits, options, message):
    with pytest.raises(UsageError, match=message):
        audit_credit(digits, load_policies(digits, "noisy"), {"grpo": "grpo"}, **options)


def local_team(env, model, tokenizer, **sampling):
    from marl_agents.local.policy import LocalPolicy

    return {role: LocalPolicy(model, tokenizer, Sampling(**sampling)) for role in env.roles}


def test_the_gradient_is_that_of_the_weighted_log_probabilities(digits, tokenizer):
    import torch

    from marl_bench.audits.gradients import policy_gradient

    model = small_model(tokenizer)
    team = local_team(digits, model, tokenizer, temperature=0.7, max_completion_length=3)
    turns = [turn for episode in rollout(started(digits, range(3)), team) for turn in episode.turns]
    factors = np.linspace(-1, 2, len(turns))
    found = policy_gradient(team, turns, factors)
    assert all(parameter.grad is None for parameter in model.parameters())
    sum(factor * plain_logprobs(model, turn, 0.7).sum() for turn, factor in zip(turns, factors, strict=True)).backward()
    for parameter in model.parameters():
        torch.testing.assert_close(found[parameter], parameter.grad, atol=1e-4, rtol=1e-3)


def test_with_a_model_there_are_cosines_and_signals(digits, tokenizer):
    team = local_team(digits, small_model(tokenizer), tokenizer, temperature=1, max_completion_length=1)
    algorithms = {"inverted": Algorithm(credit=lambda group: -exact_credit(group)), "dr_mamr": "dr_mamr"}
    found = rows(audit_credit(digits, team, algorithms, tasks=2, forks=8))
    assert found["inverted"]["gradient cosine"] < -0.7 and found["dr_mamr"]["gradient cosine"] > 0.3
    assert found["inverted"]["tokens generated"] == 2 * 8 * 3
    with pytest.raises(UsageError, match="left is greedy"):
        audit_credit(digits, local_team(digits, small_model(tokenizer), tokenizer), algorithms)


WORDS = ("1", "2", "3", "4")


class Whisper(marl_envs.Game):
    """The coach speaks to the scout, who alone knows the word, and the scout to the guesser. The coach is no help."""

    roles = ("coach", "scout", "guesser")

    def generate(self, rng):
        return marl_envs.Task(question=f"{rng.randrange(10**6)}", answer=rng.choice(WORDS))

    def instructions(self, role):
        return role

    def start(self, state):
        return state.tell("scout_0", state.task.answer, sender="task")

    def apply(self, state, move):
        if state.role == "guesser":
            return state.end(move.public == state.task.answer, "guessed")
        reader = self.agents[state.turn]
        return state.tell(reader, move.public).pass_to(reader)

    def script(self, name, state, rng):
        if name == "idle" or state.role == "coach":
            return rng.choice("5678")
        return state.heard(state.agent)[0]


@pytest.fixture(scope="module")
def whisper():
    return marl_envs.make(Whisper)


@pytest.fixture(scope="module")
def taught(whisper, tokenizer):
    """A small model that has learned the expert's play."""
    import torch

    from marl_agents.local.scoring import Scorer, Text

    model = small_model(tokenizer)
    team = local_team(whisper, model, tokenizer, max_completion_length=3)
    episodes, codec = rollout(started(whisper, range(64)), load_policies(whisper, "expert")), team["coach"].codec
    moves = [(episode.view(turn), turn.text) for episode in episodes for turn in episode.turns]
    texts = list({Text(*codec.prompts([view]), *codec.replies([text])): None for view, text in moves})
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(100):
        for own in Scorer(model).passes(texts):
            (-own.logprobs.sum()).backward()
        optimiser.step()
        optimiser.zero_grad()
    return team


def test_a_planted_lazy_role_is_caught_and_honest_ones_are_cleared(whisper, taught):
    found = rows(audit_lazy(whisper, taught, tasks=60))
    coach, scout, guesser = found.values()
    assert [row["verdict"] for row in found.values()] == ["lazy", "needed", "needed"]
    assert (coach["success"], coach["lost"], guesser["with it idle"]) == (1, 0, 0)
    assert scout["KL"] > 0.3 > 0.03 > coach["KL"] > 0
    assert scout["influence"] > 0.3 and scout["influence"] > 3 * coach["influence"]
    assert (guesser["steps"], guesser["influence"], guesser["KL"]) == (0, None, None)


def test_suppression_hides_just_the_steps_tokens_and_keeps_the_positions(whisper, tokenizer):
    import torch

    from marl_bench.audits.reliance import step_suppression

    model = small_model(tokenizer)
    team = local_team(whisper, model, tokenizer, max_completion_length=3)
    (episode,) = rollout(started(whisper, [0]), team)
    coach, scout, _ = episode.turns
    ids = [*scout.prompt_ids, *scout.token_ids[:-1]]
    words = tokenizer.encode(f" {episode.events[2].text}", add_special_tokens=False)
    words = words[tokenizer.decode(words[0]) == " " :]  # a space of its own belongs to the sender's label
    first = len(scout.prompt_ids) - 2 - len(words)  # two control tokens end the prompt
    assert words and ids[first : first + len(words)] == words

    def logprobs(kept):
        inputs = {"input_ids": torch.tensor([ids])[:, kept], "position_ids": torch.tensor([kept])}
        logits = model(**inputs, attention_mask=torch.ones(1, len(kept))).logits
        return logits[0, -len(scout.token_ids) :].log_softmax(-1)

    full, cut = logprobs([*range(len(ids))]), logprobs([*range(first), *range(first + len(words), len(ids))])
    expected = (full.exp() * (full - cut)).sum(-1).mean().item()
    assert expected > 1e-3
    assert step_suppression([episode], team)[coach.id] == pytest.approx(expected, rel=1e-3)


def test_a_team_that_never_wins_or_too_few_tasks_leave_it_undecided(whisper):
    for player, tasks in (("idle", 50), ("expert", 5)):
        assert rows(audit_lazy(whisper, load_policies(whisper, player), tasks=tasks))["coach"]["verdict"] == "undecided"


def test_cross_play_shows_teams_with_private_codes(whisper):
    def coded(shift):
        def scout(observation):
            return str(int(observation["messages"][-1]["content"].split()[1]) + shift)

        def guesser(observation):
            return str(int(observation["messages"][-1]["content"].split()[1]) - shift)

        return load_policies(whisper, "expert", {"scout": scout, "guesser": guesser})

    audit = audit_lazy(whisper, coded(0), {"shifted": coded(1)}, tasks=20)
    lost = {row["role swapped"]: row["lost"] for row in audit.tables["Cross-play"]}
    assert lost == {"coach": 0, "scout": 1, "guesser": 1}
    assert [*audit.tables.values()][-1] == [
        {"guesser from": "audited", "audited": 1, "shifted": 0},
        {"guesser from": "shifted", "audited": 0, "shifted": 1},
    ]


def marl(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


def test_stored_audits_reach_the_report_and_are_not_overwritten(tmp_path, capsys):
    lazy = ("audit", "lazy", OWN_GAME, "--policy", "expert", "--cross", "noisy", "--tasks", 30, "--out", tmp_path)
    marl(*lazy)
    marl("audit", "credit", OWN_GAME, "--algo", "grpo", "--tasks", 2, "--out", tmp_path, "--name", "mine")
    assert "Agreement with the true advantage" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "audits").iterdir()) == ["lazy-Relay.json", "mine.json"]
    assert [audit.request["policy"] for audit in read_audits(tmp_path)] == ["expert", "noisy"]
    marl("report", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("rank correlation", "needed", "Other 1 is noisy."))
    with pytest.raises(UsageError, match="exists already"):
        marl(*lazy)


def test_scripted_audits_need_no_torch():
    code = (
        "import sys; from marl_bench.cli import app\n"
        "for flags in ('credit', '--forks', '4'), ('lazy', '--policy', 'noisy'):\n"
        "    app(['audit', *flags, 'math_hier-v0', '--level', '0', '--tasks', '2'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True).stdout
    assert "dr_mamr is skipped" in out and "no influence or KL" in out
