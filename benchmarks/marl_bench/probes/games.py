"""The probe games. Each says what its difficulty is, and what a failure on it means."""

from collections.abc import Mapping
from functools import cached_property

from marl_bench.probes.rules import HELPER, LEAD, Outcome, Probe, Situation, in_turn, prize

CHOICE = ("right", "wrong")
ODDS = {"right": 0.8, "wrong": 0.2}


class Waiting(Probe):
    """A game whose first move settles the chance of a prize that is drawn on turn `size`."""

    def wait(self, turn: int, chance: float, paid: float = 0.0) -> list[Outcome]:
        if turn + 1 == self.size:
            return prize(chance, paid)
        return [Outcome(1.0, Situation(in_turn(turn + 1), "work", ("go",), chance), paid)]


class Noisy(Probe):
    """A game in which luck can lock in a wrong move. It has four topics to learn apart, so no run is one coin toss."""

    @property
    def kinds(self) -> Mapping[str, float]:
        return dict.fromkeys(("north", "east", "south", "west"), 0.25)


class Length(Waiting):
    difficulty = "Planning wins 80% of the time and is slow. Skipping wins 60% at once, and loses slowly."
    failure = "It favours short episodes: quick wins count for more than slow losses, so agents learn to skip work."
    size_means = "turns of a slow episode"
    sizes, main_size = (1, 3, 6, 12), 6
    finds_bias = True

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "begin", ("plan", "skip"))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if move == "skip":
            losses = [outcome._replace(chance=0.4 * outcome.chance) for outcome in self.wait(turn, 0.0)]
            return [Outcome(0.6, None, 1.0, success=True), *losses]
        return self.wait(turn, 0.8 if move == "plan" else now.hidden)


class Bait(Waiting):
    difficulty = "Taking 0.3 now cuts the chance of a later prize of 1 from 80% to 20%."
    failure = "It is short-sighted: a small reward now outweighs a larger one later."
    size_means = "turns until the prize"
    sizes, main_size = (1, 2, 3, 6), 3
    finds_bias = True

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "bait", ("leave", "take"))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if move == "take":
            return self.wait(turn, 0.2, paid=0.3)
        return self.wait(turn, 0.8 if move == "leave" else now.hidden)


class Late(Noisy):
    difficulty = "Turns of pure luck come first, and then the one move that matters."
    failure = "It blames or praises a move for luck that came before it, or spends its budget on that luck."
    size_means = "turns of luck"
    sizes, main_size = (0, 3, 7, 15), 7

    def opening(self, kind: str) -> Situation:
        return self._at(0, kind)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if move == "roll":
            return [Outcome(0.5, self._at(turn + 1, now.hidden), paid) for paid in (1.0, -1.0)]
        return prize(ODDS[move])

    def _at(self, turn: int, topic: str) -> Situation:
        if turn < self.size:
            return Situation(in_turn(turn), "luck", ("roll",), topic)
        return Situation(LEAD, topic, CHOICE)


class Dense(Probe):
    difficulty = "Every move is paid at once, and the return mixes them all."
    failure = "It does not connect a move with the reward that the move itself earned, or leaves moves untrained."
    size_means = "moves"
    sizes, main_size = (1, 4, 12, 24), 12
    episodes_per_step = 8

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "step 0", CHOICE, True)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        right = move == "right"
        flawless = now.hidden and right
        then = Situation(in_turn(turn + 1), f"step {turn + 1}", CHOICE, flawless) if turn + 1 < self.size else None
        return [Outcome(1.0, then, float(right), success=flawless)]


class Quit(Probe):
    difficulty = "Going on at every turn leads to an 80% prize. Stopping pays nothing."
    failure = "It pays for giving up, or never credits the moves that keep an episode going."
    size_means = "chances to stop"
    sizes, main_size = (1, 3, 5, 8), 5
    finds_bias = True

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "step 0", ("go", "stop"))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if move == "stop":
            return [Outcome(1.0, None)]
        if turn + 1 == self.size:
            return prize(0.8)
        return [Outcome(1.0, Situation(in_turn(turn + 1), f"step {turn + 1}", now.moves))]


class Rider(Probe):
    difficulty = "Many agents move once each, and share one reward: the share of right moves."
    failure = "It cannot tell an agent's own work from its teammates', or pays too much to find out."
    size_means = "agents that move"
    sizes, main_size = (1, 4, 8, 16), 8
    episodes_per_step = 8

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return (LEAD, *(f"helper_{number}" for number in range(max(1, self.size - 1))))

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "work", CHOICE, 0)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        right = now.hidden + (move == "right")
        if turn + 1 == self.size:
            return [Outcome(1.0, None, right / self.size, success=right == self.size)]
        return [Outcome(1.0, Situation(self.agents[turn + 1], "work", CHOICE, right))]


class Scales(Probe):
    difficulty = "Each role plays for its own prize, and one prize is many times the other."
    failure = "It mixes the roles' rewards, so the luck of the large prize drowns the small one."
    size_means = "times that one prize is the other"
    sizes, main_size = (1, 5, 30, 100), 30

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "choose", CHOICE)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        chance = ODDS[move]
        if now.agent == HELPER:
            return [Outcome(chance, None, 1.0, success=now.hidden, to=HELPER), Outcome(1 - chance, None)]
        won, lost = (Situation(HELPER, "choose", CHOICE, lead_won) for lead_won in (True, False))
        return [Outcome(chance, won, self.size, to=LEAD), Outcome(1 - chance, lost)]


class Calls(Probe):
    difficulty = (
        "70% of tasks call a sub-agent once and 30% many times. It cannot tell which, and they want different moves."
    )
    failure = (
        "Tasks with many calls count for more than their share, so the sub-agent learns what the rarer tasks want."
    )
    size_means = "calls in a long task"
    sizes, main_size = (1, 4, 16, 24), 16
    finds_bias = True
    fresh_contexts = True

    @property
    def kinds(self) -> Mapping[str, float]:
        return {"brief": 0.7, "thorough": 0.3}

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, "task", ("call",), (kind, 0))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        wanted, right = now.hidden
        right += move == wanted
        calls = 1 if wanted == "brief" else self.size
        if turn == calls:
            return [Outcome(1.0, None, right / calls, success=right == calls)]
        return [Outcome(1.0, Situation(HELPER, "job", ("brief", "thorough"), (wanted, right)))]


class Partner(Noisy):
    difficulty = "A scripted partner adds noise to the reward after the learners have moved."
    failure = "It takes a partner's later luck for the worth of its own moves."
    size_means = "times that the noise is the prize"
    sizes, main_size = (0, 1, 4, 16), 4
    tuning_seeds = 24  # with fewer, luck picks the rate, and two like methods seem to differ
    roles = ("lead", "helper", "partner")
    supporting = ("partner",)

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, kind, CHOICE, 0)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        right = now.hidden + (move == "right")
        if now.agent == LEAD:
            return [Outcome(1.0, Situation(HELPER, now.told, CHOICE, right))]
        if now.agent == HELPER:
            return [Outcome(1.0, Situation("partner_0", "whim", ("up", "down"), right))]
        return [Outcome(1.0, None, right / 2 + (self.size if move == "up" else -self.size), success=right == 2)]


class Signal(Probe):
    difficulty = "A speaker sees an object and says a word. A listener hears only the word, and must name the object."
    failure = "It misses what a move is worth through a partner's reaction to it."
    size_means = "objects (at 0, the listener sees which of three it is)"
    sizes, main_size = (0, 2, 3, 5), 3
    head_start = 0.2  # from a perfectly even start no direction is uphill

    @property
    def kinds(self) -> Mapping[str, float]:
        objects = max(2, self.size) if self.size else 3
        return {str(number): 1 / objects for number in range(objects)}

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD if self.size else HELPER, f"object {kind}", self._starting_with(kind), kind)

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if now.agent == LEAD:
            return [Outcome(1.0, Situation(HELPER, f"word {move}", self._starting_with(move), now.hidden))]
        return prize(float(move == now.hidden))

    def _starting_with(self, first: str) -> tuple[str, ...]:
        return (first, *(other for other in self.kinds if other != first))


class Roads(Noisy):
    difficulty = "Luck sends each episode to one of two specialists, and one of them gets the episodes that pay more."
    failure = "It compares a role with episodes in which that role never moved, and so pays it for being called."
    size_means = "times that the richer road's bonus is the prize"
    sizes, main_size = (0, 2, 8, 32), 8
    roles = ("lead", "helper", "backup")

    def opening(self, kind: str) -> Situation:
        return Situation(LEAD, kind, ("route",))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        if now.agent == LEAD:
            return [Outcome(0.5, Situation(agent, now.told, CHOICE)) for agent in (HELPER, "backup_0")]
        return prize(ODDS[move], self.size if now.agent == HELPER else 0.0)


class Wordy(Probe):
    difficulty = "A long, careful answer pays 1, a one-word guess 0.8, and three long wrong answers nothing."
    failure = (
        "It favours short moves: the tokens of a long move count for less, so long right answers are learnt slowly."
    )
    size_means = "tokens of a long move"
    sizes, main_size = (1, 3, 10, 30), 10
    finds_bias = True

    def opening(self, kind: str) -> Situation:
        more = " on" * (self.size - 1)
        return Situation(LEAD, "answer", (f"reason{more}", "guess", f"ramble{more}", f"drift{more}", f"stall{more}"))

    def outcomes(self, now: Situation, move: str, turn: int) -> list[Outcome]:
        paid = (1.0, 0.8, 0.0, 0.0, 0.0)[now.moves.index(move)]
        return [Outcome(1.0, None, paid, success=paid == 1)]


GAMES: dict[str, type[Probe]] = {
    game.__name__.lower(): game
    for game in (Length, Bait, Late, Dense, Quit, Rider, Scales, Calls, Partner, Signal, Roads, Wordy)
}
