"""System prompts. Level 0 keeps them to a few tokens."""

from marl_envs.core.tools import tool

CALLER_MOVES = 8
_FINAL = "End with <answer>the answer</answer>, or with <answer>decline</answer> and no call if no API fits."
TERSE = {"planner": "Delegate, then answer.", "caller": "Call it.", "solo": "Call, then answer."}
FULL = {
    "planner": (
        "You answer a query with the APIs that it needs and no others. You cannot call an API yourself: your only tool "
        "is delegate. It hands a job to the caller, who has the APIs' schemas and remembers nothing between jobs. "
        f"{_FINAL}"
    ),
    "caller": (
        "Make the API calls that the planner's job needs and no others, then report with <answer>the result</answer>. "
        f"You have {CALLER_MOVES} moves for each job."
    ),
    "solo": f"You answer a query with the APIs that it needs and no others. {_FINAL}",
}
NUMBER_ONLY = "Answer with just the number."
GROUNDED = (
    "Take each argument from the query, the API's documentation or another API's response. Quote values from the "
    "responses in your answer."
)
TERSE_DELEGATE = tool("delegate", "Ask the caller.", job="string")
DELEGATE = tool(
    "delegate",
    "Have the caller call APIs for you. It is the only way to use them.",
    job={"type": "string", "description": "Which APIs to call, and what for."},
)
