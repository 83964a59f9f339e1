"""DDXPlus: a table of patients, beside the release's two JSON files of conditions and evidences."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from marl_envs.data.files import files_like, json_object
from marl_envs.data.records import Record, Unusable
from marl_envs.doctor_patient import diagnoses, format_1
from marl_envs.doctor_patient.cases import Case, Condition, Finding, World
from marl_envs.doctor_patient.ddxplus_wordings import MEDICINES, OVERLAPS, SYNONYMS, WORDINGS
from marl_envs.doctor_patient.rewards import meaning
from marl_envs.errors import DataError

CONDITIONS_FILE, EVIDENCES_FILE = "release_conditions.json", "release_evidences.json"
BUDGET = 10
# The release lists which evidences go with a condition, but not how often.
_LISTED, _UNLISTED = 0.7, 0.002
_CARE_BY_SEVERITY = {1: "emergency", 2: "emergency", 3: "urgent", 4: "clinic", 5: "rest"}


def read_release(folder: Path | None, name: str) -> dict[str, Any]:
    if not (found := files_like(folder, name)):
        raise DataError(f"DDXPlus patients need {name} in the same folder" + (f", {folder}" if folder else ""))
    return json_object(found[0])


def _table(text: str, separator: str) -> dict[str, list[str]]:
    return {code: row.split(separator) for code, row in (line.split(": ") for line in text.strip().splitlines())}


class Release:
    def __init__(self, folder: Path | None) -> None:
        conditions, self._evidences = read_release(folder, CONDITIONS_FILE), read_release(folder, EVIDENCES_FILE)
        try:
            self._build(conditions)
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{folder}: not DDXPlus's English release ({error!r} in its JSON files)") from None

    def _build(self, conditions: dict[str, Any]) -> None:
        self._index = {code: index for index, code in enumerate(self._evidences)}
        findings = tuple(self._findings())
        likelihood = np.full((len(conditions), len(findings)), _UNLISTED)
        self._unread_in_format_1: set[int] = set()
        self._telling: dict[str, set[int]] = {}
        for row, (name, entry) in zip(likelihood, conditions.items(), strict=True):
            listed = {self._index[code]: self._evidences[code] for code in (*entry["symptoms"], *entry["antecedents"])}
            # An evidence such as "Have you ever had <condition>?" would show the patient its diagnosis.
            self._telling[name] = {f for f in listed if any(diagnoses.shows(t, name) for t in findings[f].wordings[:2])}
            self._unread_in_format_1 |= {f for f in listed if meaning(name) <= meaning(findings[f].wordings[1])}
            # Follow-up questions and scales have no yes or no to reason from.
            row[[f for f in listed.keys() - self._telling[name] if listed[f]["data_type"] == "B"]] = _LISTED
        known = tuple(
            Condition((name, *SYNONYMS.get(name, ())), _CARE_BY_SEVERITY[entry["severity"]])
            for name, entry in conditions.items()
        )
        self.world = World(findings, known, likelihood, loaded=True)
        self._care = {condition.names[0]: condition.care for condition in known}

    def _findings(self) -> Iterator[Finding]:
        wordings, overlaps, medicines = _table(WORDINGS, " | "), _table(OVERLAPS, " "), MEDICINES.split()
        if wordings.keys() != self._evidences.keys():  # in another list, the same codes may mean other things
            wordings, overlaps, medicines = {}, {}, []
        for code, evidence in self._evidences.items():
            official = evidence["question_en"]
            name, *others = wordings.get(code, [official])
            answers = {value["en"] for value in evidence["value_meaning"].values()}
            parent = self._index.get(evidence.get("code_question")) if evidence["data_type"] != "B" else None
            parent = None if parent == self._index[code] else parent
            sections = {"history" if evidence.get("is_antecedent") else "symptoms"} if parent is None else set()
            sections |= {"family"} if re.search("family|mother", official) else set()
            sections |= {"medication"} if code in medicines else set()
            yield Finding(
                name=name,
                question=f"Any {name}?" if wordings else official,
                yes="Yes.",
                no="No.",
                wordings=(name, official, *others),
                sections=frozenset(sections),
                valued=evidence["data_type"] != "B" and "N" not in answers,
                parent=parent,
                overlaps=tuple(self._index[other] for other in overlaps.get(code, ())),
            )

    def read(self, record: Record) -> Case:
        diagnosis, first = record.text("pathology"), record.text("initial_evidence")
        if diagnosis not in self._care:
            raise record.error(f"the pathology {diagnosis!r} is not in {CONDITIONS_FILE}")
        values: dict[str, list[str]] = {}
        for token in [first, *re.findall(r"[\w@]+", str(record.get("evidences")))]:
            code, _, value = token.partition("_@_")
            if (evidence := self._evidences.get(code)) is None:
                raise record.error(f"the evidence {code!r} is not in {EVIDENCES_FILE}")
            if not value or value != str(evidence["default_value"]):
                text = evidence["value_meaning"].get(value, {}).get("en", value)
                values.setdefault(code, []).extend([text] if text and text != "Y" else [])
        findings = self.world.findings
        entries = {self._index[code]: f" ({', '.join(texts)})" if texts else "" for code, texts in values.items()}
        opening = self._index[first.partition("_@_")[0]]
        withheld = self._telling[diagnosis] & entries.keys()
        if opening in withheld:
            raise Unusable("a complaint that shows the diagnosis")
        who = f"{record.text('age')}, {record.text('sex')}"
        former = (
            findings[f].wordings[1] + detail for f, detail in entries.items() if f not in self._unread_in_format_1
        )
        return Case(
            question=f"{who}. I came for: {findings[opening].name}",
            answer=diagnosis,
            recommendation=self._care[diagnosis],
            world=self.world,
            record={index: findings[index].name + entries[index] for index in entries if index not in withheld},
            present=frozenset(entries.keys() - withheld),
            opening=frozenset([opening]),
            withheld=frozenset(withheld),
            budget=BUDGET,
            former_content=format_1.ddxplus_content(who, findings[opening].wordings[1], former),
        )
