import json
import threading

import pytest

from marl_envs import DataError, Game, make
from marl_envs.data.catalogue import open_share
from marl_envs.data.holdout import fingerprints, hold_out, without_trained
from marl_envs.data.inputs import digest_of
from marl_envs.data.splits import INFERRED, mixed_splits
from marl_envs.data.tasks import split_of
from support import public


def sums(first, count):
    return [{"question": f"What is {n} + 0?", "answer": n} for n in range(first, first + count)]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def math(data, **options):
    return make("math_hier-v0", data=data, **options)


def answers(env):
    return {int(task.answer) for task in env.tasks}


@pytest.mark.parametrize(("size", "tested"), [(12, 4), (90, 30), (300, 100), (500, 100)])
def test_a_small_set_holds_out_100_tasks_or_a_third(size, tested):
    rows = sums(0, size)
    sets = hold_out(math(rows), {})
    parts = [answers(env) for env in (sets.tests["test"], sets.train, sets.validation) if env]
    assert len(parts[0]) == tested and sorted(n for part in parts for n in part) == list(range(size))
    assert answers(hold_out(math(rows[::-1] + rows[:5]), {}).tests["test"]) == parts[0]
    assert f"training on {len(parts[1])} tasks" in sets.describe() and f"{tested} in test" in sets.describe()
    assert (sets.train.options["split"], sets.tests["test"].options["split"]) == ("train", "test")


@pytest.mark.parametrize(("size", "rule"), [(1500, 2), (60, 1)])
def test_a_large_set_and_a_run_of_format_1_hold_out_tenths(size, rule):
    env = math(sums(0, size))
    sets = hold_out(env, {}, rule)
    for split, part in (("train", sets.train), ("validation", sets.validation), ("test", sets.tests["test"])):
        assert list(part.tasks) == [task for task in env.tasks if split_of(task, 0.1) == split]


@pytest.mark.parametrize(
    ("ours", "held"),
    [
        ("questions", "test"),
        ("train", "eval"),
        ("sums", "sums_held-out"),
        ("mathTrain", "mathTest"),
        ("trainset", "testset"),
        ("blood_test_train", "blood_test_test"),
        ("blood_test", "blood_test_dev"),
        ("train_times", "train_times_test"),
        ("train/test_scores", "test/train_times"),
        ("all", "holdout/part-0"),
    ],
)
def test_a_file_named_as_held_out_is_the_test_set(tmp_path, ours, held):
    write(tmp_path / f"{ours}.jsonl", sums(0, 40))
    write(tmp_path / f"{held}.jsonl", sums(100, 40))
    sets = hold_out(math(tmp_path), {})
    assert answers(math(tmp_path)) == set(range(40)) and answers(sets.tests["test"]) == set(range(100, 140))


def test_a_run_of_format_1_keeps_the_sets_that_it_had_of_a_folder_that_it_used_whole(tmp_path):
    write(tmp_path / "problems.jsonl", sums(0, 40))
    write(tmp_path / "test.jsonl", sums(40, 40))
    then, whole = hold_out(math(tmp_path), {}, rule=1), hold_out(math(sums(0, 80)), {}, rule=1)
    assert list(then.train.tasks) == list(whole.train.tasks)
    assert list(then.tests["test"].tasks) == list(whole.tests["test"].tasks)


def test_a_file_in_no_split_is_reported_and_one_in_two_is_refused(tmp_path, caplog):
    for name, first in (("train", 0), ("test", 10), ("notes", 20)):
        write(tmp_path / f"{name}.jsonl", sums(first, 5))
    assert answers(math(tmp_path)) == set(range(5)) and "notes.jsonl is not read" in caplog.text
    write(tmp_path / "test_and_train.jsonl", sums(30, 5))
    with pytest.raises(DataError, match="says both test and train"):
        math(tmp_path)


def test_mixed_sources_keep_each_publishers_splits():
    assert mixed_splits([set(), set()]) == set()
    assert mixed_splits([{"train", "test"}, {"train", "validation"}]) == {"train", "test"}
    assert mixed_splits([{"train", "validation", "test"}, set()]) == {"train", "test", INFERRED}
    game, rows = math(None).game, sums(0, 60)
    train, test = ({task.answer for task in open_share(game, rows, split, {})} for split in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (40, 20, 60)
    assert not open_share(game, {"validation": rows, "test": rows}, "train", {})


def test_a_run_is_not_scored_on_what_it_trained_on_in_any_file():
    sets = hold_out(math(sums(0, 60)), {})
    trained = fingerprints(sets.train.tasks)
    shouted = [{**row, "question": row["question"].upper()} for row in sums(30, 60)]
    assert answers(without_trained(math(shouted), trained)) == set(range(30, 90)) - answers(sets.train)
    with pytest.raises(DataError, match="trained on all"):
        without_trained(sets.train, trained)


def test_the_digest_follows_the_content_of_all_that_is_read(tmp_path):
    def digest(folder, answer="Ida", page="Ida."):
        asked = write(
            tmp_path / folder / "asked.jsonl", [{"question": f"Who {n}?", "answer": answer} for n in "abcdef"]
        )
        corpus = write(tmp_path / folder / "elsewhere" / "pages.jsonl", [{"text": page}])
        return hold_out(make("deep_research-v0", data=asked, corpus=corpus), {}).digest

    assert digest("a") == digest("moved") == digest("a")
    assert len({digest("a"), digest("a", answer="Eva"), digest("a", page="Eva.")}) == 3
    assert math(sums(0, 3)).tasks.digest == math(sums(0, 3)).tasks.digest != math(sums(1, 3)).tasks.digest
    assert hold_out(math(None), {}).digest is None


def test_a_generator_may_draw_on_another_environments_tasks():
    lender = math(None, level=2)

    class Borrower(Game):
        roles = ("solver",)

        def generate(self, rng):
            return lender.tasks[rng.randrange(len(lender.tasks))]

        def instructions(self, role):
            return "Solve it."

    drawing = threading.Thread(target=lambda: make(Borrower).tasks[0], daemon=True)
    drawing.start()
    drawing.join(30)
    assert not drawing.is_alive()


# Each is the digest of the ids that the release which wrote format 1 held out.
@pytest.mark.parametrize(
    ("game", "path", "held_out"),
    [
        ("math_hier", "math/math500", "def989751bb0e5fc"),
        ("doctor_patient", "medical/ddxplus", "8316f70f3c51cf07"),
        ("doctor_patient", "medical/agentclinic", "c5428461c92064f8"),
        ("doctor_patient", "medical/mediq/all_craft_md.jsonl", "f37e64c7d22c0aeb"),
        ("doctor_patient", "medical/mediq/all_dev_good.jsonl", "30702aa5df266568"),
        ("doctor_patient", "medical/mtmeddialog", "cf3886b99521fa26"),  # less the cases that are now skipped
        ("deep_research", "research/2wikimultihopqa", "4f9fc37bb5715f66"),
        ("toolbench", "toolbench/bfcl", "0e75e69f622c1b5d"),
        ("toolbench", "toolbench/stabletoolbench", "761d2cfd1c1537f5"),
    ],
)
def test_runs_of_format_1_keep_their_test_tasks_of_the_public_sets(game, path, held_out):
    tested = hold_out(make(f"{game}-v0", data=public(path)), {}, rule=1).tests["test"]
    assert digest_of(task.id for task in tested.tasks) == held_out
