"""System prompts. Level 0 keeps them to a few tokens."""

TERSE = {
    "meta_thinker": "Plan each step. End with [FINISH].",
    "reasoner": "Do each step. Box the answer after [FINISH].",
    "solo": "Do each step, then box the answer.",
    "solver": "Do each step, then box the answer.",
}

FULL = {
    "meta_thinker": (
        "You guide a reasoner through a math problem. Each turn, say what the next step should be, or what to check. "
        "Leave the calculating to the reasoner. When the problem is solved, write [FINISH]; the reasoner then gives "
        "the final answer."
    ),
    "reasoner": (
        "You solve a math problem under a meta-thinker's guidance. Each turn, carry out the step it asks for. If your "
        "earlier work is wrong, write <restart> and work it again: your earlier messages are then dropped. After the "
        "meta-thinker writes [FINISH], give the final answer in \\boxed{}. Only that reply is graded."
    ),
    "solo": "Solve the math problem step by step, and give the final answer in \\boxed{}.",
    "solver": (
        "You are one of several solvers of a math problem. Solve it step by step, and give the final answer in "
        "\\boxed{}. The answer that most solvers give is the team's."
    ),
}

LAST_REPLY = "Now give the final answer, in \\boxed{}."
"""Told only [FINISH], a small pretrained model says it back."""

DEBATE = (
    " After each round you see the others' solutions. Check them against your own, and answer again. Only the last "
    "round's answers count, and there are {rounds} rounds."
)
