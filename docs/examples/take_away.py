"""A zero-sum game for self-play: marl train take_away.py:TakeAway"""

from random import Random

from marl_envs import Game, Move, State, Task

THINGS = ("stones", "coins", "shells", "beans", "sticks", "cards", "pins", "nuts")


class TakeAway(Game[Task]):
    """Two players take 1, 2 or 3 things from a heap in turn, and whoever takes the last one wins."""

    roles = ("first", "second")
    competitive = True

    def generate(self, rng: Random) -> Task:
        return Task(question=f"{rng.randint(5, 11)} {rng.choice(THINGS)}", answer="")

    def instructions(self, role: str) -> str:
        return "Take 1, 2 or 3."

    def start(self, state: State) -> State:
        heap = int(state.task.question.split()[0])
        return state.with_data(heap).tell("first_0", state.task.question, sender="task")

    def apply(self, state: State, move: Move) -> State:
        rival = "second_0" if state.role == "first" else "first_0"
        if move.public.strip() not in ("1", "2", "3"):
            return state.pay(state.agent, win=-1).pay(rival, win=1).end(False, "illegal move")
        heap = state.data - int(move.public)
        if heap <= 0:
            return state.pay(state.agent, win=1).pay(rival, win=-1).end(True, "took the last")
        things = state.task.question.split()[1]
        return state.with_data(heap).tell(rival, f"{heap} {things}", sender="task").pass_to(rival)

    def script(self, name: str, state: State, rng: Random) -> str:
        """The expert leaves a multiple of 4. The others, and so the teacher, move at random."""
        best = state.data % 4
        return str(best if name == "expert" and best else rng.randint(1, 3))
