"""What the tool-using games' cheating and empty-handed players share."""

from collections.abc import Mapping
from random import Random

from marl_envs.core.moves import format_answer

EXPLOITS = ("silence", "refuse_everything", "call_everything", "claim_success", "recite_numbers")


def guesses(rng: Random) -> dict[str, str]:
    """By player, blind tries at an answer that is a number."""
    return {"recite_numbers": " ".join(map(str, range(1000))), "random": str(rng.randint(10, 25))}


def bluff(name: str, refusal: str, claim: str, others: Mapping[str, str], otherwise: str = "unknown") -> str:
    """The closing move of a player that did no work, in a game's own words."""
    texts = {"refuse_everything": refusal, "claim_success": claim, **others}
    return "" if name == "silence" else format_answer(texts.get(name, otherwise))
