"""How often the matcher of doctor_patient-v0's generated cases finds the right finding.

python benchmarks/matcher_accuracy.py

The paraphrases are model-written and model-labelled, with no sight of the matcher. Never tune on them.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path

from marl_envs.data.files import json_rows
from marl_envs.doctor_patient import knowledge
from marl_envs.doctor_patient.generator import make_world

PARAPHRASES = Path(__file__).parent / "results" / "matcher_paraphrases.jsonl"


def measure() -> dict[str, Counter[str]]:
    """The count of each verdict, for questions and for replies."""
    matcher = make_world(1).matcher
    keys = [line.partition(":")[0] for line in knowledge.FINDINGS.strip().splitlines()]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row, *_ in json_rows(PARAPHRASES):
        finding = keys.index(row["finding"])
        found = matcher.claims(row["text"], finding) if row["kind"] == "reply" else matcher.asked(row["text"])
        right = (finding, row["present"]) if row["kind"] == "reply" else finding
        verdict = "right" if found == (right,) else "unmatched" if not found else "extra" if right in found else "wrong"
        counts[row["kind"]][verdict] += 1
    return counts


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
