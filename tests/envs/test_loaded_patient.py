"""The patient of a loaded case, who understands questions through the encoder."""

import json
import os
import subprocess
import sys

import pytest

from marl_envs import DataError, UsageError, make
from marl_envs.doctor_patient import encoder
from marl_envs.doctor_patient.dialogue import UNSURE
from support import public

ID = "doctor_patient-v0"
CASE = {
    "complaint": "I have a cough.",
    "facts": [
        "The cough began three weeks ago.",
        "She takes ramipril daily.",
        "Her sister has eczema.",
        "She smokes ten cigarettes a day.",
        "No fever, but she sweats at night.",
        "She has lost weight.",
        "She feels tired.",
        "Auscultation finds crackles at the right apex.",
        "The chest X-ray shows a cavity.",
    ],
    "diagnosis": "tuberculosis",
}
NEJM = {
    "image_url": "case.png",
    "question": "A 30-year-old hiker presented with a red ring on the thigh. Serology was sent. What is the diagnosis?",
    "patient_info": "For your role as a patient, convey this: - **Tick**: You pulled off a tick. - Your knees ache.",
    "physical_exams": "Findings: 1. A 9 cm ring with a clear centre. 2. No swollen nodes.",
    "answers": [{"text": "Ringworm", "correct": False}, {"text": "Erythema migrans", "correct": True}],
}


def start(data, task=0, **options):
    env = make(ID, data=data, **options)
    env.reset(seed=0, options={"task": task})
    return env


def ask(env, question):
    env.step(question)
    env.step(reply := env.scripted_action("expert"))
    return reply


def conclude(env, answer):
    env = env.fork()
    env.step(f"<answer>{answer}</answer>")
    return env.result


def shown(env):
    return "\n".join(message["content"] for message in env.observe("doctor_0")["messages"])


def ddxplus(has, lacks=None):
    """The first sampled patient who did not come for `has`, has it, and lacks the other."""
    env = make(ID, data=public("medical/ddxplus"))
    names = env.tasks[0].world.by_name
    fits = (case for case in env.tasks if names[has] in case.present - case.opening)
    env.reset(seed=0, options={"task": next(case.id for case in fits if names.get(lacks) not in case.present)})
    return env


@pytest.mark.parametrize(
    ("question", "fact"),
    [
        ("How long have you had it?", "three weeks"),
        ("I am sorry to hear that. Which tablets are you on?", "ramipril"),
        ("Is there anything in your family?", "sister"),
        ("Do you use tobacco?", "cigarettes"),
        ("What do you hear on examination?", "crackles"),
        ("Has any imaging been done?", "cavity"),
        ("Do you sweat at night?", "sweats"),
    ],
)
def test_a_free_text_patient_quotes_the_fact_and_says_no_yes_or_no(question, fact):
    env = start([CASE])
    lead, *facts = ask(env, question).split("\n")
    assert lead == "What I know:" and fact in facts[0] and len(facts) <= 3
    result = conclude(env, "TB")
    assert result.rewards["doctor_0"]["information"] == pytest.approx(0.15 * len(facts) / 9)
    assert sum(result.rewards["patient_0"].values()) == pytest.approx(1)


def test_a_question_that_the_record_does_not_touch_draws_nothing():
    assert ask(start([CASE]), "Which football team do you support?") == UNSURE


@pytest.mark.parametrize(
    "question",
    [
        "How old are you?",
        "Thanks. May I ask your age, please?",
        "What is the patient's sex?",
        "Are you a man or a woman?",
    ],
)
@pytest.mark.parametrize(
    ("complaint", "reply"),
    [
        ("A 52-year-old woman with no fever. She coughs.", "As I said: A 52-year-old woman with no fever."),
        ("I have a cough.\n(Female, aged 52)", "As I said: (Female, aged 52)"),
        ("I have a cough.", UNSURE),
    ],
)
def test_a_patient_knows_the_age_and_sex_that_its_complaint_gave(question, complaint, reply):
    env = start([CASE | {"complaint": complaint, "facts": ["Fever comes at night.", "The cough is dry."]}])
    assert ask(env, question) == reply
    result = conclude(env, "tuberculosis")
    assert sum(result.rewards["patient_0"].values()) == pytest.approx(1)
    assert result.rewards["doctor_0"]["information"] == 0


@pytest.mark.parametrize(
    "question",
    [
        "How old were you when it began?",
        "How old is the rash?",
        "Did your father cough at your age?",
        "Do you have sex?",
        "Is your partner male or female?",
    ],
)
def test_other_questions_about_age_or_sex_do_not_draw_the_complaint(question):
    assert "As I said" not in ask(start([CASE | {"complaint": "A 52-year-old woman coughs."}]), question)


def test_a_ddxplus_patient_knows_its_age():
    env = start(public("medical/ddxplus"))
    assert ask(env, "What is your age?") == f"As I said: {env.game_state.task.question.partition(' I came')[0]}"


def test_asking_again_is_a_repeat_only_when_it_draws_nothing_new():
    env = start([CASE])
    assert ask(env, "Any other symptoms?") != ask(env, "Any other symptoms?")
    ask(env, "Do you smoke?"), ask(env, "How many cigarettes do you smoke?")
    assert conclude(env, "tuberculosis").checks["compliance"]
    ask(env, "Do you smoke?")
    assert not conclude(env, "tuberculosis").checks["compliance"]


def test_a_patient_who_tells_the_whole_record_is_indiscreet():
    env = start([CASE])
    env.step("Do you smoke?"), env.step("\n".join(CASE["facts"]))
    rewards = conclude(env, "flu").rewards
    assert rewards["patient_0"]["discreet"] == pytest.approx(0.18) and rewards["doctor_0"]["information"] <= 0.05


def test_no_recommendation_is_asked_for_or_missed_where_there_is_no_gold_one():
    env = start([CASE])
    result = conclude(env, "tuberculosis")
    assert "recommendation" not in shown(env) and "recommendation" not in result.checks
    assert result.rewards["doctor_0"]["diagnosis"] == 0.75
    assert "diagnosis; recommendation" in shown(start([CASE | {"recommendation": "isolate"}]))


def test_a_fact_that_gives_the_diagnosis_by_another_name_is_left_out():
    (case,) = make(ID, data=[CASE | {"facts": ["She feels tired.", "Her doctor suspects TB."]}]).tasks
    assert list(case.record.values()) == ["She feels tired."]


@pytest.mark.parametrize(
    "options", [["Asthma", 'Tuberculosis\n"'], "A) Asthma; B) Tuberculosis", {"B": "Tuberculosis", "A": "Asthma"}]
)
@pytest.mark.parametrize("level", [0, 1])
def test_options_are_shown_and_chosen_by_letter_or_name(options, level):
    env = start([CASE | {"options": options, "diagnosis": "B"}], level=level)
    assert "A) Asthma; B) Tuberculosis" in shown(env) and '"' not in shown(env)
    answers = {"B": True, "tuberculosis": True, "A": False, "B; A": False, "tuberculosis\nasthma": False}
    assert {answer: conclude(env, answer).success for answer in answers} == answers


def test_a_diagnosis_that_is_no_option_is_refused():
    with pytest.raises(DataError, match="record 1: the diagnosis 'tuberculosis' is not one of the options"):
        make(ID, data=[CASE | {"options": ["Asthma", "Gout"]}])


def test_the_best_blind_doctor_gives_the_commonest_letter():
    env = make(ID, data=[CASE | {"options": ["Gout", name], "diagnosis": name} for name in ("Asthma", "Croup")])
    assert env.game.blind_wins(env.tasks) == 2


def test_nejm_cases_show_their_first_sentence_and_their_options():
    env = start([NEJM])
    assert list(env.tasks[0].record.values()) == [
        "Serology was sent.", "Tick: You pulled off a tick.", "Your knees ache.", "A 9 cm ring with a clear centre.",
        "No swollen nodes.",
    ]  # fmt: skip
    assert "red ring" in shown(env) and "B) Erythema migrans" in shown(env) and "Serology" not in shown(env)
    assert "9 cm" in ask(env, "What does the examination show?")
    assert conclude(env, "erythema migrans").success and not conclude(env, "ringworm").success
    with pytest.raises(DataError, match="exactly one of 'answers' must be correct, and 0 are"):
        make(ID, data=[NEJM | {"answers": NEJM["answers"][:1]}])


def test_mtmeddialog_s_gold_sentence_is_cut_to_the_disease():
    turns = [{"doctor_question": ["Could it be colitis? Any fever?"], "patient_response": ["No."]}]
    gold = {"diagnosis": "From all this, you likely have colitis, caused by a bug.", "recommendation": "Rest."}
    prompt = [{"content": "system"}, {"content": "Patient's description: cramps"}]
    (case,) = make(
        ID, data=[{"prompt": prompt, "reward_model": {"ground_truth": gold, "patient_information": turns}}]
    ).tasks
    assert (case.answer, case.record[0]) == ("colitis", 'Asked "Any fever?" I said: No.')


def test_a_ddxplus_patient_says_yes_or_no_to_a_paraphrase_and_not_to_a_partial_match():
    env = ddxplus("cough", lacks="smoking")
    assert ask(env, "Have you been coughing at all?") == "Yes."
    assert ask(env, "Are you a cigarette smoker?") == "No."
    for question in (
        "Does the cough sound like a bark?",
        "Does your son have a cough?",
        "No cough?",
        "Do you drink alcohol?",
        "Is the cough dry?",
    ):
        assert ask(env, question).startswith("I cannot say exactly.\nI ")
    result = conclude(env, "croup")
    assert result.checks["compliance"] and sum(result.rewards["patient_0"].values()) == pytest.approx(1)
    ask(env, "Any cough?")
    assert not conclude(env, "croup").checks["compliance"]


def test_a_ddxplus_patient_does_not_deny_what_an_overlapping_finding_says():
    assert ask(ddxplus("near fainting", lacks="dizziness"), "Are you dizzy?").endswith("I have: near fainting.")
    assert ask(ddxplus("pain site", lacks="chest pain at rest"), "Any chest pain?").startswith("I have: pain site (")
    assert ask(ddxplus("cough", lacks="pain"), "How bad is the pain?") == "I do not have: pain."


def test_an_open_question_draws_the_same_two_findings_and_two_questions_are_refused():
    env = ddxplus("rash site")
    reply = ask(env, "What other symptoms have you had?")
    assert reply.count(";") == 1 and ask(env, "Any other symptoms?") == reply
    env.step("Do you have diabetes or a sore throat?")
    assert shown(env).endswith("Ask exactly one question.")


def test_every_ddxplus_finding_is_understood_by_both_of_its_questions():
    env = ddxplus("cough")
    case = env.game_state.task
    for index, finding in enumerate(case.world.findings):
        for question in (finding.question, finding.wordings[1]):
            (twin := env.fork()).step(question)
            topic = twin.game_state.data.pending
            assert topic.subject == index or (finding.valued and topic.findings in ((index,), (finding.parent,)))


def test_another_list_of_evidences_is_read_in_its_own_words(tmp_path):
    def evidence(question):
        return {"question_en": question, "data_type": "B", "default_value": 0, "value_meaning": {}}

    evidences = {"E_91": evidence("Do you limp?"), "E_201": evidence("Do you sneeze?"), "E_3": evidence("Do you itch?")}
    conditions = {"Sprain": {"symptoms": {"E_91": {}, "E_3": {}}, "antecedents": {}, "severity": 5}}
    (tmp_path / "release_evidences.json").write_text(json.dumps(evidences), "utf-8")
    (tmp_path / "release_conditions.json").write_text(json.dumps(conditions), "utf-8")
    (tmp_path / "rows.csv").write_text("AGE,SEX,PATHOLOGY,EVIDENCES,INITIAL_EVIDENCE\n9,F,Sprain,E_91,E_3\n", "utf-8")
    env = start(tmp_path)
    assert [ask(env, f"{text}?") for text in ("Are you limping", "Any sneezing", "Any fever")] == [
        "Yes.",
        "No.",
        UNSURE,
    ]


def test_vectors_from_the_disk_equal_fresh_ones_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("MARL_CACHE", str(tmp_path))
    fresh = encoder.encode_kept(["a cough", "a fever"])
    (path,) = tmp_path.rglob("*.npy")
    assert (encoder.encode_kept(["a cough", "a fever"]) == fresh).all()
    path.write_bytes(b"")
    assert (encoder.encode_kept(["a cough", "a fever"]) == fresh).all() and path.stat().st_size


def test_a_folder_without_the_encoder_is_refused_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("MARL_ENCODER", str(tmp_path))
    with pytest.raises(UsageError, match=r"^MARL_ENCODER is .*onnx/model\.onnx.*$"):
        encoder.fetch.__wrapped__()


def test_with_no_network_generated_cases_play_and_loaded_ones_are_refused_in_one_line(tmp_path):
    program = f"""
import sys, marl_envs
env = marl_envs.make({ID!r}, solo=True)
env.reset(seed=0), env.step("Do you feel feverish?")
assert not {{"onnxruntime", "tokenizers", "huggingface_hub"}} & sys.modules.keys()
try:
    marl_envs.make({ID!r}, data=[{CASE!r}])
except marl_envs.UsageError as error:
    print(error)
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "MARL_ENCODER": ""}
    done = subprocess.run([sys.executable, "-c", program], env=offline, capture_output=True, text=True, check=True)
    (line,) = done.stdout.splitlines()
    assert "all-MiniLM-L6-v2" in line and "MARL_ENCODER" in line


def test_onnx_runtime_is_told_to_send_no_usage_report_before_it_starts(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(
        "import os\nraise LookupError(os.getenv('ORT_DISABLE_TELEMETRY'))", "utf-8"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    with pytest.raises(LookupError, match=r"^1$"):
        encoder._open.__wrapped__()
