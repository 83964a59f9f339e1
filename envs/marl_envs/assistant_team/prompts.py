"""System prompts. Level 0 keeps them to a few tokens."""

from marl_envs.core.tools import tool

SPECIALIST_MOVES = 40
_REPORT = (
    f"The master sees only your report, which you give as <answer>the result</answer> within {SPECIALIST_MOVES} moves."
)
_FINAL = "End with <answer>the answer</answer>, in as few words as possible, with the values that were found."
TERSE = {
    "master": "Route, then answer.",
    "math": "Calculate.",
    "qa": "Look it up.",
    "ecommerce": "Serve.",
    "tools": "Call it.",
    "solo": "Solve it.",
}
FULL = {
    "master": (
        "You lead four specialists. Think, pass each part of the request to the right one in its full wording, and "
        f"read the report. If one part needs another's result, put that value in. Use as few steps as you can. {_FINAL}"
    ),
    "math": f"You are a team's mathematician. Work out what you are asked. {_REPORT}",
    "qa": f"You are a team's researcher. Search the documents, and visit what looks right. {_REPORT}",
    "ecommerce": (
        "You serve a store's customer for a team, under the store's policy and with its tools. Plain text goes to the "
        f"customer. {_REPORT} Put into it what the customer must still be told."
    ),
    "tools": f"You call web APIs for a team: those that the job needs and no others. If none fits, decline. {_REPORT}",
    "solo": f"Serve the request with the tools that you have. In a store, plain text goes to the customer. {_FINAL}",
}
SPECIALISTS = (
    tool("math", "Calculates.", job="string"),
    tool("qa", "Finds facts.", job="string"),
    tool("ecommerce", "Handles orders.", job="string"),
    tool("tools", "Calls APIs.", job="string"),
)
