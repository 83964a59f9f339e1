"""DDXPlus: a table of patients, beside the release's two JSON files of conditions and evidences."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from marl_envs.data.files import files_like, json_object
from marl_envs.data.records import Record, Unusable
from marl_envs.doctor_patient.cases import Case, Condition, Finding, World
from marl_envs.doctor_patient.rewards import meaning
from marl_envs.errors import DataError

CONDITIONS_FILE, EVIDENCES_FILE = "release_conditions.json", "release_evidences.json"
BUDGET = 10
# The release lists which evidences go with a condition, but not how often.
_LISTED, _UNLISTED = 0.7, 0.002
_CARE_BY_SEVERITY = {1: "emergency", 2: "emergency", 3: "urgent", 4: "clinic", 5: "rest"}
_SYNONYMS = {
    "URTI": ("upper respiratory tract infection", "upper respiratory infection", "common cold"),
    "GERD": ("gastroesophageal reflux disease", "acid reflux"),
    "PSVT": ("paroxysmal supraventricular tachycardia", "SVT"),
    "SLE": ("systemic lupus erythematosus", "lupus"),
    "Influenza": ("flu",),
    "Larygospasm": ("laryngospasm",),
    "Boerhaave": ("Boerhaave syndrome",),
    "Chagas": ("Chagas disease",),
    "Whooping cough": ("pertussis",),
    "HIV (initial infection)": ("HIV", "HIV infection"),
    "Possible NSTEMI / STEMI": ("NSTEMI", "STEMI", "myocardial infarction", "heart attack"),
    "Bronchospasm / acute asthma exacerbation": ("bronchospasm", "asthma exacerbation", "asthma"),
    "Acute COPD exacerbation / infection": ("COPD exacerbation", "COPD"),
    "Pulmonary neoplasm": ("lung cancer",),
    "Pancreatic neoplasm": ("pancreatic cancer",),
}


def read_release(folder: Path | None, name: str) -> dict[str, Any]:
    if not (found := files_like(folder, name)):
        raise DataError(f"DDXPlus patients need {name} in the same folder" + (f", {folder}" if folder else ""))
    return json_object(found[0])


class Release:
    def __init__(self, folder: Path | None) -> None:
        conditions, self._evidences = read_release(folder, CONDITIONS_FILE), read_release(folder, EVIDENCES_FILE)
        try:
            self._build(conditions)
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{folder}: not DDXPlus's English release ({error!r} in its JSON files)") from None

    def _build(self, conditions: dict[str, Any]) -> None:
        listed = {name: {*entry["symptoms"], *entry["antecedents"]} for name, entry in conditions.items()}
        # An evidence such as "Have you ever had <condition>?" would show the patient its diagnosis.
        self._withheld = {
            code
            for name, codes in listed.items()
            for code in codes
            if meaning(name) <= meaning(self._evidences[code]["question_en"])
        }
        codes = [code for code in self._evidences if code not in self._withheld]
        self._index = {code: index for index, code in enumerate(codes)}
        findings = tuple(
            Finding(question, question, "Yes.", "No.", (question,))
            for question in (self._evidences[code]["question_en"] for code in codes)
        )
        likelihood = np.full((len(conditions), len(codes)), _UNLISTED)
        for row, own in zip(likelihood, listed.values(), strict=True):
            # Follow-up questions and scales have no yes or no to reason from.
            plain = [code for code in own - self._withheld if self._is_plain(code)]
            row[[self._index[code] for code in plain]] = _LISTED
        known = tuple(
            Condition((name, *_SYNONYMS.get(name, ())), _CARE_BY_SEVERITY[entry["severity"]])
            for name, entry in conditions.items()
        )
        self.world = World(findings, known, likelihood)
        self._care = {condition.names[0]: condition.care for condition in known}

    def _is_plain(self, code: str) -> bool:
        return self._evidences[code]["data_type"] == "B"

    def read(self, record: Record) -> Case:
        diagnosis, first = record.text("pathology"), record.text("initial_evidence")
        if diagnosis not in self._care:
            raise record.error(f"the pathology {diagnosis!r} is not in {CONDITIONS_FILE}")
        if first in self._withheld:
            raise Unusable("a complaint that shows the diagnosis")
        values: dict[str, list[str]] = {}
        for token in [first, *re.findall(r"[\w@]+", str(record.get("evidences")))]:
            code, _, value = token.partition("_@_")
            if (evidence := self._evidences.get(code)) is None:
                raise record.error(f"the evidence {code!r} is not in {EVIDENCES_FILE}")
            if code not in self._withheld and (not value or value != str(evidence["default_value"])):
                text = evidence["value_meaning"].get(value, {}).get("en", value)
                values.setdefault(code, []).extend([text] if text and text != "Y" else [])
        findings = self.world.findings
        entries = {self._index[code]: f" ({', '.join(texts)})" if texts else "" for code, texts in values.items()}
        opening = self._index[first.partition("_@_")[0]]
        who = f"{record.text('age')}, {record.text('sex')}"
        return Case(
            question=f'Age and sex: {who}. I came because my answer to "{findings[opening].question}" is yes.',
            answer=diagnosis,
            recommendation=self._care[diagnosis],
            world=self.world,
            record={index: findings[index].name + detail for index, detail in entries.items()},
            present=frozenset(entries),
            opening=frozenset([opening]),
            budget=BUDGET,
        )
