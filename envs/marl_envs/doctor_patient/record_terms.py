"""Everyday words and abbreviations, with what a medical record writes for them. The table is model-written."""

import re

_TERMS = r"""
itch\w*|scratch\w*: pruritus, itching
fits?: seizures
stiff\w*: rigidity
leak\w*|ooz\w*|weep\w*: discharge, drainage
edges?: borders
grow\w*|bigger: increased in size, enlarging
bumps?|spots?: papules, lesions
blisters?: vesicles, bullae
lumps?: mass, nodule
bruis\w+: ecchymosis
pee\w*|pass\w* water: urination, voiding
poop?|bowels?: stool
belly|tummy|stomach: abdominal
short of breath|breathless\w*: dyspnea
swollen|swelling|puffy: edema
glands?: lymph nodes, lymphadenopathy
yellow: jaundice
faint\w*|pass\w* out|black\w* out: syncope
swallow\w*: dysphagia
numb\w*|tingl\w+: sensation, paresthesia
sweat\w*: diaphoresis
nosebleeds?: epistaxis
appetite: anorexia
forget\w*: memory
eyesight: vision
jabs?|shots|vaccin\w+: immunizations
high blood pressure: hypertension
cholesterol: hyperlipidemia
cbc|fbc|white cells?: complete blood count, leukocytes
ecg|ekg: electrocardiogram
eeg: electroencephalogram
emg: electromyography
echo: echocardiogram
cxr: chest x-ray
lfts?|liver function: AST, ALT, bilirubin
kidney function|renal function: creatinine, urea
electrolytes|bmp: sodium, potassium
clotting: coagulation
spinal tap: lumbar puncture
fundoscop\w+: ophthalmologic examination, optic disc, retina
listen\w*: auscultation
"""
_ROWS = [line.rpartition(": ") for line in _TERMS.strip().splitlines()]
_PATTERNS = [(re.compile(rf"\b(?:{everyday})\b"), written) for everyday, _, written in _ROWS]


def record_terms(question: str) -> list[str]:
    """The record's terms for the words of a question in lower case."""
    return [written for pattern, written in _PATTERNS if pattern.search(question)]
