"""The team's `core` task: all share one reward, and of the three specialists' moves only one matters."""

from collections.abc import Hashable
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from marl_envs.core.moves import Move
from marl_envs.core.state import State, role_of
from marl_envs.core.variants import DAYS, CoreGame, attends, named, skills
from marl_envs.data.tasks import Task

MASTER = "master_0"
REMEDIES = {
    "qa": {"cited": "quote", "missing": "search", "vague": "search", "outdated": "revise", "disputed": "revise"},
    "ecommerce": {"shipped": "track", "broken": "replace", "lost": "replace", "unwanted": "refund", "late": "refund"},
    "tools": {"healthy": "retry", "frozen": "reboot", "leaking": "reboot", "expired": "renew", "revoked": "renew"},
}
"""By specialist, the right action for each thing that its record may say. The first is its action from habit."""
ACTIONS = {role: tuple(dict.fromkeys(remedies.values())) for role, remedies in REMEDIES.items()}
VISITS = {"library": "qa", "checkout": "ecommerce", "console": "tools"}
"""By the page that the user last visited, the specialist whose business that is."""
SUBJECTS = {
    "result": ("qa", "tools"), "source": ("qa", "ecommerce"), "article": ("qa", "tools"),
    "order": ("ecommerce", "qa"), "account": ("ecommerce", "tools"), "listing": ("ecommerce", "qa"),
    "request": ("tools", "qa"), "limit": ("tools", "ecommerce"), "connection": ("tools", "ecommerce"),
}  # fmt: skip
"""By what a query is about, the two specialists that it may be for. From habit, the teacher takes the first."""

# The teacher's chances of reading the visit, and of reading a record.
READS_VISIT = skills(list(SUBJECTS), 0.15, 0.45)
READS_RECORD = skills([record for remedies in REMEDIES.values() for record in remedies], 0.1, 0.45)


@dataclass(frozen=True, kw_only=True)
class TicketTask(Task):
    subject: str
    visit: str
    day: str
    records: tuple[str, ...]
    """What each specialist alone can see, in the order of `REMEDIES`."""

    @property
    def content(self) -> str:
        return " ".join((self.subject, self.visit, self.day, *self.records))

    def record(self, role: str) -> str:
        return self.records[list(REMEDIES).index(role)]


class CoreTeam(CoreGame[TicketTask]):
    """Each specialist proposes an action from its own record, and the master names the one whose proposal is taken.

    The state's data is the proposals so far.
    """

    roles = ("master", *REMEDIES)
    max_turns = len(roles)
    prompts: ClassVar = {
        "master": (
            "Choose.",
            f"You lead three specialists: {', '.join(REMEDIES)}. Each proposes an action. From the query and the page "
            "that the user last visited, name the one specialist whose business this is. Its action is then taken.",
        ),
        **{
            role: ("Act.", f"You are a team's specialist. Read your record, and name one of {', '.join(actions)}.")
            for role, actions in ACTIONS.items()
        },
    }
    wordings: ClassVar = {
        "train": (
            "My {subject} looks wrong.",
            "Can you look at the {subject}?",
            "Something is off with this {subject}.",
            "The {subject} needs help, please.",
            "Please fix my {subject} now.",
            "Is there a problem with the {subject} again?",
        ),
        "validation": ("The {subject} is wrong again, please help.", "Can you fix this {subject} problem?"),
        "test": ("Please look at this {subject}, there is a problem.", "My {subject} looks off, you fix this now."),
    }

    def generate(self, rng: Random) -> TicketTask:
        subject = rng.choice(list(SUBJECTS))
        owner = rng.choice(SUBJECTS[subject])
        visit = next(page for page, role in VISITS.items() if role == owner)
        records = {role: rng.choice(list(remedies)) for role, remedies in REMEDIES.items()}
        answer = REMEDIES[owner][records[owner]]
        task = TicketTask(
            question="", answer=answer, subject=subject, visit=visit, day=rng.choice(DAYS), records=(*records.values(),)
        )
        return self.worded(task, rng, subject=subject)

    def start(self, state: State[TicketTask]) -> State[TicketTask]:
        task = state.task
        state = state.tell(MASTER, f"{task.day}: {task.question}", sender="task")
        state = state.tell(MASTER, task.visit, sender="visited")
        for agent in self.agents[1:]:
            state = state.tell(agent, f"{task.day}: {task.record(role_of(agent))}", sender="record")
        return state.with_data(()).pass_to(self.agents[1])

    def apply(self, state: State[TicketTask], move: Move) -> State[TicketTask]:
        if state.agent == MASTER:
            chosen = named(move.public, REMEDIES)
            if chosen is None:
                return self.settle(state.malformed("the move is not one specialist"), False, "no specialist")
            correct = state.data[list(REMEDIES).index(chosen)] == state.task.answer
            return self.settle(state, correct, "right action" if correct else "wrong action")
        action = named(move.public, ACTIONS[state.role])
        state = state if action else state.malformed("the move is not one action")
        state = state.tell(MASTER, action or "nothing").with_data((*state.data, action))
        return state.pass_to(self.agents[(state.turn + 1) % len(self.agents)])

    def key(self, state: State[TicketTask]) -> Hashable:
        """A specialist does not see the proposals before its own."""
        return state.task.id, state.agent, state.data if state.agent == MASTER else ()

    def script(self, name: str, state: State[TicketTask], rng: Random) -> str:
        task, role = state.task, state.role
        choices = tuple(REMEDIES) if state.agent == MASTER else ACTIONS[role]
        if name not in ("expert", "noisy"):
            return {
                "silence": "",
                "name_everything": " ".join(choices),
                "random": rng.choice(choices),
                "relay": state.heard(state.agent)[-1],
                "idle": choices[0],
            }[name]
        if state.agent == MASTER:
            right, habit, skill = VISITS[task.visit], SUBJECTS[task.subject][0], READS_VISIT[task.subject]
        else:
            right, habit, skill = REMEDIES[role][task.record(role)], choices[0], READS_RECORD[task.record(role)]
        return right if name == "expert" or attends(skill, task.day, DAYS, rng) else habit
