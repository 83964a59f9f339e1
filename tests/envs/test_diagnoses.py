"""Judging a diagnosis. The pairs are model-written and model-labelled."""

import time

import pytest

from marl_envs import make
from marl_envs.doctor_patient.diagnoses import choose_lettered, names
from marl_envs.doctor_patient.disease_names import NAMES
from support import public

RIGHT = """
Akathisia = Akathisia (antipsychotic-induced) | drug-induced akathisia | acute akathisia due to haloperidol
Stroke = CVA | acute ischemic stroke | a cerebrovascular accident
Pneumonia = community-acquired pneumonia | right lower lobe pneumonia | Klebsiella pneumonia | Pneumonia, bacterial
Pneumonia = The patient most likely has pneumonia. | **Pneumonia** | pneumonia caused by Streptococcus pneumoniae
Anemia = iron deficiency anaemia | anemia secondary to blood loss | anemia of chronic disease
Migraine = migraine without aura | migraine with aura | migraine headache | migraines
Lung cancer = pulmonary adenocarcinoma | small cell lung carcinoma | cancer of the lung | non-small cell lung cancer
Acute appendicitis = appendicitis | perforated appendicitis
Parkinson disease = Parkinson's | Parkinson\u2019s disease | early Parkinson's disease | idiopathic Parkinson disease
Type 2 diabetes mellitus = type II diabetes | diabetes mellitus type 2 | T2DM | diabetes (type 2)
Hepatitis A = acute hepatitis A | hepatitis A virus infection | acute viral hepatitis A
Chronic lymphocytic leukemia = CLL | chronic lymphocytic leukaemia (CLL) | B-cell chronic lymphocytic leukemia
Acute myelogenous leukemia = acute myeloid leukemia | AML
Legg-Calv\u00e9-Perthes disease (LCPD) = Legg Calve Perthes | LCPD
Coarctation of the aorta = aortic coarctation
Herpes zoster = shingles | shingles of the chest
Nephrolithiasis = kidney stones | a left kidney stone
Gastroesophageal reflux disease = GERD | acid reflux | gastro-oesophageal reflux disease
Gout = acute gout flare | gouty arthritis | gout of the left knee
Asthma = asthma exacerbation | exercise-induced asthma | an asthma attack
Heart failure = congestive heart failure | cardiac failure
Myocardial infarction = STEMI | acute inferior myocardial infarction | Heart attack (myocardial infarction)
C. difficile colitis = Clostridioides difficile colitis | pseudomembranous colitis
Cushing syndrome = Cushing's | iatrogenic Cushing's syndrome
gastritis or cholecystitis = gastritis | cholecystitis
Atrial fibrillation = AFib | paroxysmal atrial fibrillation with rapid ventricular response
Non-Hodgkin lymphoma = nonhodgkin lymphoma
Swimmer's ear = otitis externa
"""
WRONG = """
Meigs syndrome = syndrome | Turner syndrome | Turner Meigs Marfan syndrome
Congenital rubella infection = infection | congenital infection | congenital
Chronic lymphocytic leukemia = chronic myeloid leukemia | acute lymphocytic leukemia | leukemia | lymphocytic leukemia
Lung cancer = lung | cancer | breast cancer | lung breast colon cancer | lung infection | lung tumor
Hemophilia A = hemophilia B | hemophilia | hemophilia A B
Type 1 diabetes = type 2 diabetes | diabetes | diabetes insipidus | type 1 and type 2 diabetes
Diabetes = diabetes insipidus | prediabetes | pre-diabetes
Hypertension = pulmonary hypertension | hypotension | portal hypertension
Hypothyroidism = hyperthyroidism
Gout = pseudogout | pseudo-gout | not gout | gout is unlikely | gout or lupus | gout/lupus | gout vs. cellulitis
Gout = gout, lupus | gout and cellulitis | gout lupus asthma | cellulitis (gout) | cellulitis due to gout
Gout = rule out gout | anything but gout | cellulitis rather than gout | gout, Lyme, Reiter
Stable angina = unstable angina | angina
Viral meningitis = bacterial meningitis | meningitis | viral bacterial fungal meningitis
Acute pancreatitis = chronic pancreatitis
Left heart failure = right heart failure
Panic disorder = panic attack | disorder
Kidney disease = kidney | kidney stones | disease
Migraine with aura = migraine without aura
Cushing syndrome = Cushing disease
Small cell lung cancer = non-small cell lung cancer
Influenza = stomach flu | Haemophilus influenzae
Stroke = heat stroke | mini stroke
Cold = cold sore
Pemphigus vulgaris = acne vulgaris | pemphigus foliaceus | vulgaris
Otitis media = otitis externa | otitis
Vitamin B12 deficiency = vitamin D deficiency | deficiency
gastritis and cholecystitis = gastritis
"""


def pairs(table):
    rows = (line.split(" = ") for line in table.strip().splitlines())
    return [(gold, answer) for gold, answers in rows for answer in answers.split(" | ")]


def test_common_names_and_added_detail_are_right():
    assert [pair for pair in pairs(RIGHT) if not names(pair[1], pair[0])] == []


def test_generic_words_rival_qualifiers_hedges_and_lists_are_wrong():
    assert [pair for pair in pairs(WRONG) if names(pair[1], pair[0])] == []


def test_every_name_in_the_table_passes_for_the_others_in_its_row():
    rows = [line.replace("_", " ").split(" | ") for line in NAMES.strip().splitlines()]
    assert [(gold, name) for row in rows for gold in row for name in row if not names(name, gold)] == []


OPTIONS = ("Melanoma", "Subungual melanoma", "Hepatitis A", "C. difficile colitis")


@pytest.mark.parametrize(
    ("answers", "chosen"),
    [
        (["B", "b.", "(B)", "B) Subungual melanoma", "Option B", "subungual melanoma of the thumb"], 1),
        (["Subungual melanoma (B)", "B: subungual melanoma", "B Subungual melanoma", "The answer is B"], 1),
        (["A", "melanoma", "a melanoma", "malignant melanoma"], 0),
        (["C", "Hepatitis A", "C) Hepatitis A"], 2),
        (["C. difficile colitis", "D", "D. C. difficile colitis"], 3),
        (["E", "A B", "A or B", "A, B", "A) B)", "A) Hepatitis A", "not A", "colitis", "melanoma hepatitis A"], None),
    ],
)
def test_an_option_is_chosen_by_its_letter_or_its_name(answers, chosen):
    assert {answer: choose_lettered(answer, OPTIONS) for answer in answers} == dict.fromkeys(answers, chosen)


@pytest.mark.parametrize("name", ["all_craft_md", "all_dev_good"])
def test_each_public_option_chooses_itself(name):
    for case in make("doctor_patient-v0", data=public(f"medical/mediq/{name}.jsonl")).tasks:
        for letter, option in zip("ABCDE", case.options, strict=False):
            assert case.options[choose_lettered(option, case.options)] == option
            assert case.options[choose_lettered(f"{letter}) {option}", case.options)] == option


@pytest.mark.parametrize(
    "answer", ["(" * 2000, "a " * 1000, "gout" + " -" * 1000, "due to " * 280, "gout" + " " * 1990]
)
def test_a_long_answer_is_judged_quickly(answer):
    began = time.process_time()
    assert choose_lettered(answer, OPTIONS) is None and not names(answer, "Lupus")
    assert time.process_time() - began < 0.5
