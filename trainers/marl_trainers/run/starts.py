"""Which runs may begin from one prepared start. No torch."""

import hashlib
import json

from marl_trainers.run.holdout import Holdout, hold_out
from marl_trainers.settings.plan import part_of
from marl_trainers.settings.request import FROZEN, TRAIN, Request, merged, name_sets, storable


def start_key(request: Request, holdout: Holdout | None = None) -> str:
    """Eight hex digits. Requests with the same key and seed have the same weights and scores before RL.

    Args:
        request: What a run is asked.
        holdout: Its tasks, if they have been read already.
    """
    holdout = holdout or hold_out(request.env, name_sets(request.eval_data))
    asked = {name: value for name, value in request.asked.items() if value is not None}
    settings = merged(request.defaults, asked) | request.describe() | {"tasks": holdout.digest}
    settings["policies"] = {role: TRAIN if spec == FROZEN else spec for role, spec in settings["policies"].items()}
    settings.pop("seed", None)
    precision = ("bf16", "fp16")
    kept = {
        name: value for name, value in settings.items() if part_of(name) in ("start", "scoring") or name in precision
    }
    return hashlib.sha256(json.dumps(storable(kept), sort_keys=True).encode()).hexdigest()[:8]
