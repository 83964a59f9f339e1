"""The sections of a medical record: how a doctor asks for each, and the words that put a fact in it."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from marl_envs.doctor_patient import encoder
from marl_envs.doctor_patient.lexicon import fold


class Section(NamedTuple):
    questions: str
    """Model-written, with `|` between them. Scripted doctors ask the first."""
    signs: str
    """A pattern that matches at the start of a word of the fact, or of its heading."""


_SPAN = r"(?:hour|day|week|month|year)s?\b(?![- ]old)"
RELATIVE = r"(?:famil|relative|mother|father|mum|mom|dad|parent|sister|brother|sibling|aunt|uncle|cousin|grand[mfp])"

SECTIONS = {
    "symptoms": Section(
        "Any other symptoms? | What else have you noticed? | Is anything else bothering you? "
        "| Tell me more about your symptoms. | What symptoms do you have? | What brings you in today?",
        "secondary symptoms",
    ),
    "history": Section(
        "Any medical history? | Do you have any medical conditions? | Have you had any illnesses in the past? "
        "| Any chronic diseases or other health problems? | What is your past medical history? | Any risk factors? "
        "| Are you otherwise well? | Do you have any other diagnoses?",
        r"(?:past|medical) history|(?<!family )(?<!day )(?<!week )(?<!month )(?<!year )history of|diagnosed|healthy"
        r"|(?:serious|chronic|major) (?:illness|medical|disease)|hypertension|diabetes|hyperlipid|asthma|medical prob",
    ),
    "onset": Section(
        "When did it start? | How long have you had this? | How long has this been going on? "
        "| When did you first notice the symptoms? | For how many days have you had it?",
        rf"{_SPAN}|began|begun|start|onset|since|yesterday|last night|this morning",
    ),
    "course": Section(
        "Is it getting better or worse? | Does anything make it better or worse? | What triggers or relieves it? "
        "| Is it constant or does it come and go? | Has it changed over time? | Is it growing or spreading?",
        "wors|improv|reliev|aggravat|exacerbat|progress|resolv|constant|intermittent|trigger|better|alleviat|gradual"
        "|persist|increas(?:ed|ing) in|grow|enlarging|spread|occasional|comes and goes",
    ),
    "recurrence": Section(
        "Has this happened before? | Have you had similar episodes in the past? | Is this the first time?",
        "similar|before|previous|prior|recurr|first time|episodes|in the past",
    ),
    "site": Section(
        "Where is it? | Where exactly is the pain? | Which parts of the body are affected? "
        "| Where is the rash located?",
        r"locat|radiat|quadrant|(?:on|in|over|of) (?:the|his|her|both|my) (?:\w+ )?(?:left|right|upper|lower"
        "|face|scalp|neck|chest|back|trunk|abdomen|arm|hand|finger|leg|thigh|knee|shin|foot|feet|groin|extremit)",
    ),
    "appearance": Section(
        "What does it look like? | Can you describe the rash? | What colour, size and shape are the lesions?",
        r"papul|plaque|macul|nodul|vesic|pustul|bull(?:a|ous)|patch|erythemat|scal[ey]|pigment|crust|shaped|color|demarc"
        r"|[cm]m\b(?! ?hg)|smooth",
    ),
    "sensation": Section(
        "Does it itch or hurt? | Is it painful? | Is it itchy? | What does it feel like?",
        "itch|prurit|(?:non)?tender|pain|asymptomatic|burning|sting|sore|ach(?:e|ing)",
    ),
    "mood": Section(
        "How is your mood? | Do you feel sad or worried?", "mood|depress|anxi|sad|worr|stress|suicid|affect\\b"
    ),
    "school": Section("How is school going? | How are your grades?", "grades|academic|school|teacher"),
    "birth": Section(
        "Were there any problems with the pregnancy or birth? | Was the baby born at term?",
        "born|birth|deliver|gestation|prenatal|pregnan",
    ),
    "medication": Section(
        "Do you take any medication? | What medicines are you on? | Are you taking any pills or supplements? "
        "| Have you tried any treatment for it? | Have you started any new drugs? "
        "| Have you taken anything for it? | What have you done about it?",
        r"medicat|medicine|tak(?:es|ing|en)\b|took|prescri|treat(?:ed|ment)|therapy|pill|tablet|cream|ointment|topical"
        r"|antibiotic|supplement|drug history|\w+(?:pril|olol|statin|azole|cillin|mycin|mab|formin|sone|profen|zide)\b",
    ),
    "family": Section(
        "Any family history? | Do any illnesses run in your family? | Does anyone in your family have this? "
        "| Are your parents healthy? | Do your relatives have any medical problems?",
        rf"family (?:history|member)|(?:in|of) (?:the|his|her|my) family|{RELATIVE}\w*(?:'s)? (?:\w+ ){{0,2}}"
        r"(?:has|had|have|died|was diagnosed|suffer|with|passed)",
    ),
    "surgery": Section(
        "Have you had any operations? | Any past surgeries?",
        r"surg|operation|underwent|transplant|\w+(?:ectomy|plasty)",
    ),
    "allergies": Section("Do you have any allergies? | Are you allergic to anything?", "allerg"),
    "alcohol": Section("Do you drink alcohol? | How much do you drink?", "alcohol|drink|beer|wine|vodka|whisk|liquor"),
    "smoking": Section("Do you smoke? | Have you ever used tobacco?", r"(?:non)?smok|cigar|tobacco|pack|vap"),
    "drugs": Section(
        "Do you use recreational drugs? | Any illicit substances?",
        "illicit|recreational|drug use|cocaine|heroin|marijuana|cannabis|intravenous drug|substance",
    ),
    "work": Section(
        "What do you do for a living? | What is your job or occupation? | Are you exposed to anything at work?",
        r"work(?:s|ed|ing|er)?\b|job|occupation|employ|retired|student",
    ),
    "habits": Section(
        "Tell me about your lifestyle. | What is your social history? | Who do you live with?",
        "social history|lives|smok|alcohol|drinks|married",
    ),
    "diet": Section("What is your diet like? | Have you eaten anything unusual?", r"diet|eat|ate\b|food|meal|veg[ae]"),
    "travel": Section(
        "Have you travelled recently? | Have you been abroad?",
        "travel|trip|abroad|vacation|returned from|[ie]m+igrat|camping|hiking|flight",
    ),
    "contacts": Section(
        "Has anyone around you been ill? | Have you been near anyone with the same thing?",
        "contact|expos|daycare|roommate|classmate|cowork|household|members? of|family members|similar (?:sym|les|rash)",
    ),
    "cause": Section(
        "How did it start? | Did anything happen just before it began? | What were you doing at the time?",
        r"after\b|following|preced|prior to|while|first noticed|initially",
    ),
    "sex": Section("Are you sexually active? | Any new sexual partners?", "sexual|intercourse|condom|partner"),
    "periods": Section("When was your last period? | Are your periods regular?", r"mens|menarche|menopaus|periods"),
    "injury": Section("Did you have an injury? | Any recent trauma or accident?", "injur|trauma|accident|fell|fall"),
    "fever": Section("Do you have a fever? | Any high temperature?", r"fever|a?febrile|temperature|chills"),
    "vitals": Section(
        "What are the vital signs? | What are the temperature, pulse and blood pressure?",
        "vital|temperature|pulse|blood pressure|heart rate|respirat(?:ions|ory rate)|saturation",
    ),
    "examination": Section(
        "What does the examination show? | What are the physical exam findings? | Let me examine you. "
        "| What do you find on physical examination?",
        "exam|palpat|auscultat|inspection|percussion",
    ),
    "tests": Section(
        "What do the tests show? | What are the lab results? | What did the blood tests show? "
        "| Have any tests been done? | Can I see the blood work?",
        r"tests?\b|lab(?:s|oratory)?\b|serum|count|urinalysis|culture|biopsy|hemoglobin|levels?\b|\w*/[dm]?l\b|histo[lp]",
    ),
    "imaging": Section(
        "What does the imaging show? | Any X-ray, CT or MRI results? | Has a scan been done?",
        r"imaging|x-?ray|radiograph|ct\b|mri|ultraso|scan|tomograph|echocardio|angiogra",
    ),
}
_SIGNS = {name: re.compile(rf"\b(?:{section.signs})") for name, section in SECTIONS.items()}
_QUESTIONS = [(name, text.strip()) for name, section in SECTIONS.items() for text in section.questions.split("|")]


def question_for(section: str) -> str:
    return SECTIONS[section].questions.partition(" |")[0]


def sections_of(fact: str) -> frozenset[str]:
    text = fold(fact)
    return frozenset(name for name, signs in _SIGNS.items() if signs.search(text))


@cache
def _vectors() -> np.ndarray:
    return encoder.encode_kept([text for _, text in _QUESTIONS])


@lru_cache(maxsize=2**12)
def closeness(question: str) -> dict[str, float]:
    """By section, how near a question is to one that asks for it."""
    best = dict.fromkeys(SECTIONS, -1.0)
    for (name, _), score in zip(_QUESTIONS, encoder.similarity(_vectors(), question), strict=True):
        best[name] = max(best[name], float(score))
    return best
