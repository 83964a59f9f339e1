"""The smallest game in which the length of an episode depends on how it goes."""

from random import Random

from marl_envs import Game, Move, State, Task

PLAN, SKIP, GO_ON = "plan", "skip", "go on"
_SOLVED = {PLAN: 0.8, SKIP: 0.6}
_ROUNDS = {(PLAN, True): 3, (PLAN, False): 3, (SKIP, True): 1, (SKIP, False): 6}


class Shortcut(Game[Task]):
    """The planner's first move is `plan` or `skip`. The solver's first attempt decides the outcome.

    With a plan, the `noisy` solver is right 80% of the time, and the episode takes three rounds. Without, it is right
    60% of the time: the episode then ends in one round, and otherwise drags on for six. Both are paid 1 or 0.
    """

    roles = ("planner", "solver")
    supporting = ("solver",)

    def generate(self, rng: Random) -> Task:
        left, right = rng.randint(10, 99), rng.randint(10, 99)
        return Task(question=f"{left} + {right}", answer=str(left + right))

    def instructions(self, role: str) -> str:
        return {"planner": f"Say {PLAN} or {SKIP}.", "solver": "Say the sum."}[role]

    def start(self, state: State[Task]) -> State[Task]:
        return state.tell(self.agents, state.task.question, sender="task")

    def apply(self, state: State[Task], move: Move) -> State[Task]:
        if state.role == "planner":
            return state.tell("solver_0", move.speech).pass_to("solver_0")
        state = state.tell("planner_0", move.speech)
        attempts = state.heard("planner_0", "solver")
        right = attempts[0] == state.task.answer
        if len(attempts) < _ROUNDS[_choice(state), right]:
            return state.pass_to("planner_0")
        return state.pay("planner_0", correct=right).pay("solver_0", correct=right).end(right, _choice(state))

    def script(self, name: str, state: State[Task], rng: Random) -> str:
        if state.role == "planner":
            return GO_ON if state.turn else {"expert": PLAN, "idle": SKIP}.get(name) or rng.choice((PLAN, SKIP))
        if attempts := state.heard("planner_0", "solver"):
            return attempts[0]
        right = name == "expert" or (name == "noisy" and rng.random() < _SOLVED[_choice(state)])
        return str(sum(map(int, state.task.question.split(" + "))) * right)


def _choice(state: State[Task]) -> str:
    return PLAN if state.heard("solver_0", "planner")[0] == PLAN else SKIP
