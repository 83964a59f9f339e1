"""math_hier with a teacher whose errors do not depend on an episode's length."""

import re
from random import Random

from marl_envs import State
from marl_envs.math_hier.players import CHECK, DETOUR, FINISH, META
from marl_envs.math_hier.rules import MathHier

WRONG = 0.6


class EvenTeacher(MathHier):
    """`noisy` does every step right, takes the usual detours, and then often boxes one more than its result."""

    def script(self, name: str, state: State, rng: Random) -> str:
        if name != "noisy":
            return super().script(name, state, rng)
        move = super().script("expert", state, rng)
        if state.agent == META:
            return CHECK if state.turn and move != FINISH and rng.random() < DETOUR else move
        return re.sub(r"(?<=\\boxed{)\d+", lambda number: str(int(number[0]) + (rng.random() < WRONG)), move)
