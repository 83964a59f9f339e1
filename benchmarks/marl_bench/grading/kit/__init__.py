"""What the assignments give to students and the grader alike. It needs no torch."""

from marl_bench.grading.kit.interviews import Interview, flawed_reward, interview
from marl_bench.grading.kit.planner import train_planner
from marl_bench.grading.kit.shortcut import Shortcut

__all__ = ["Interview", "Shortcut", "flawed_reward", "interview", "train_planner"]
