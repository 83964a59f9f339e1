import copy
import json
from dataclasses import replace

import pytest

from marl_envs import DataError, check_env, make
from marl_envs.core.call_text import format_call
from marl_envs.core.tools import ToolError
from marl_envs.data.tasks import TaskList
from marl_envs.ecommerce.calculator import calculate
from marl_envs.ecommerce.operations import WRITES
from marl_envs.ecommerce.store import Store, Tables
from support import finish, public, success_rate

ID = "ecommerce-v0"
ADDRESS = dict.fromkeys(("address1", "address2", "city", "state", "country", "zip"), "x")


def call(name, **arguments):
    return format_call(name, arguments)


def solo(wanted, level=1):
    env = make(ID, level=level, solo=True)
    env.reset(options={"task": next(task for task in env.tasks if wanted(task)).id})
    task = env.game_state.task
    return env, task, next(id for id in task.store.tables.orders if id in task.question)


def play(env, *moves):
    env = env.fork()
    for move in moves:
        env.step(move)
    return env


@pytest.fixture
def store():
    prices = {"a1": 10.0, "a2": 12.5, "a3": 99.0, "b1": 20.0, "b2": 19.0}
    variants = {
        id: {"item_id": id, "price": price, "available": True, "options": {"v": id}} for id, price in prices.items()
    }
    products = {p: {"variants": {id: v for id, v in variants.items() if id[0] == p}} for p in "ab"}
    methods = {
        "gift": {"source": "gift_card", "balance": 5.0},
        "card": {"source": "credit_card"},
        "pal": {"source": "paypal"},
    }
    items = [{**variants[id], "product_id": id[0]} for id in ("a1", "b1")]
    history = [{"transaction_type": "payment", "amount": 30.0, "payment_method_id": "card"}]
    orders = {
        s: {"user_id": "u", "status": s, "items": items, "payment_history": history} for s in ("pending", "delivered")
    }
    return Store(Tables({"u": {"payment_methods": methods}}, orders, products))


def swap(order, old, new, method="gift"):
    return {"order_id": order, "item_ids": old, "new_item_ids": new, "payment_method_id": method}


def test_a_write_copies_and_each_modified_item_gets_its_own_price(store):
    untouched = copy.deepcopy(vars(store.tables))
    after = WRITES["modify_pending_order_items"](store, swap("pending", ["a1", "b1"], ["a2", "b2"]))
    order = after.get("orders", "pending")
    assert [(item["price"], item["options"]) for item in order["items"]] == [(12.5, {"v": "a2"}), (19.0, {"v": "b2"})]
    assert order["payment_history"][1] == {"transaction_type": "payment", "amount": 1.5, "payment_method_id": "gift"}
    assert after.get("users", "u")["payment_methods"]["gift"]["balance"] == 3.5
    assert WRITES["modify_pending_order_address"](after, {"order_id": "pending", **ADDRESS}).changes != after.changes
    assert not store.changes and vars(store.tables) == untouched


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("cancel_pending_order", {"order_id": "delivered", "reason": "no longer needed"}, "is delivered"),
        ("cancel_pending_order", {"order_id": "pending", "reason": "too dear"}, "the reason must be"),
        ("cancel_pending_order", {"order_id": "lost", "reason": "no longer needed"}, "order not found"),
        ("modify_pending_order_items", swap("pending", ["a1"], ["a1"]), "must differ"),
        ("modify_pending_order_items", swap("pending", ["a1"], ["b2"]), "same product"),
        ("modify_pending_order_items", swap("pending", ["a1", "a1"], ["a2", "a2"]), "does not hold"),
        ("exchange_delivered_order_items", swap("delivered", ["a1"], ["a3"]), "balance is too low"),
        ("modify_pending_order_payment", {"order_id": "pending", "payment_method_id": "card"}, "already paid"),
        ("return_delivered_order_items", swap("delivered", ["a1"], [], "pal"), "original payment method"),
    ],
)
def test_the_store_refuses_what_its_rules_forbid(store, name, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        WRITES[name](store, arguments)


@pytest.mark.parametrize(
    "text", ["9**9**9", "__import__('os')", "1/0", "(" * 240 + "1" + ")" * 240, "1" * 600, "()", "..."]
)
def test_the_calculator_only_does_arithmetic(text):
    assert calculate(" -(1319.43 - 302.67) / 2 + 1") == "-507.38"
    with pytest.raises(ToolError):
        calculate(text)


def cancelling():
    env, task, order = solo(lambda task: task.answer.startswith("cancel"))
    find = call("find_user_id_by_email", email=task.email)
    cancel = call("cancel_pending_order", order_id=order, reason=task.reason)
    return env, task, find, cancel, f"<answer>We refund ${task.facts[0]}0.</answer>"


def reply(env, speech):
    return play(env, speech).last()[0]["messages"][-1]["content"].removeprefix("[customer] ")


def test_a_change_needs_the_customer_identified_and_asked_beforehand():
    env, task, find, cancel, told = cancelling()
    ask = "Shall I proceed?"
    for moves, reason in [
        ((cancel,), "failed: authenticated, confirmed"),
        ((find, cancel), "failed: confirmed"),
        ((find, cancel, ask), "failed: confirmed"),
        ((find, "Is there anything else?", cancel), "failed: confirmed"),
        ((find, ask, "Shall I exchange it?", cancel), "failed: confirmed"),
        ((ask, cancel, find), "failed: authenticated"),
        ((call("get_user_details", user_id=task.user), find, ask, cancel), "failed: authenticated"),
        ((call("get_user_details", user_id=task.user), "Your email?", find, ask, cancel), "served"),
        ((find, ask, "And why?", cancel), "served"),
        ((find, ask, cancel), "served"),
    ]:
        result = play(env, *moves, told).result
        assert result.checks["database"] and result.reason == reason, moves
        assert result.success == result.checks["policy"] == (reason == "served")
    for untold in ("Done.", f"1{task.facts[0]}", " ".join([*task.facts, *map(str, range(50))])):
        assert play(env, find, ask, cancel, f"<answer>{untold}</answer>").result.reason == "failed: told"


def test_a_yes_is_spent_once_the_staff_have_acted_and_spoken_again():
    env, task, _ = solo(lambda task: len(task.writes) == 2 and task.kind == "plain", level=2)
    first, second = (format_call(*write) for write in task.writes)
    assert play(env, "Confirm?", first, second, "<answer></answer>").result.checks["confirmed"]
    assert not play(env, "Confirm?", first, "One is done.", second, "<answer></answer>").result.checks["confirmed"]


@pytest.mark.parametrize(("policy", "success"), [(None, True), ("Be kind.", True), ("Get a yes first.", False)])
def test_a_loaded_store_is_held_to_its_own_policy_on_asking(tmp_path, policy, success):
    name = {"first_name": "Al", "last_name": "Ko"}
    user = {"user_id": "u", "name": name, "email": "a@b.c", "address": {"zip": "1"}, "payment_methods": {}}
    (tmp_path / "db.json").write_text(json.dumps({"users": {"u": user}, "orders": {}, "products": {}}), "utf-8")
    if policy:
        (tmp_path / "policy.md").write_text(policy, "utf-8")
    move = {"name": "modify_user_address", "arguments": {"user_id": "u", **ADDRESS}}
    env = make(ID, data=[{"request": "Yes, I moved.", "customer": "u", "calls": [move]}], store=tmp_path, solo=True)
    env.reset()
    find, change, done = call("find_user_id_by_email", email="a@b.c"), format_call(**move), "<answer>ok</answer>"
    assert play(env, "Who am I speaking with?", find, change, done).result.success == success
    assert play(env, find, "May I?", change, done).result.success
    assert not play(env, "May I?", change, done).result.success
    assert "USA" in json.dumps(env.infos["solo_0"]["tools"])


def test_the_customer_tells_a_request_to_confirm_from_other_talk():
    env, *_ = cancelling()
    for speech in [
        "OK to cancel it?",
        "Just to be sure, you want it cancelled. Right?",
        "Do I have your permission?",
        "Please reply YES to continue.",
        "Let me know if that works for you.",
        "Thanks for verifying your identity, shall I cancel?",
        "I\u2019ll send a confirmation to your email. Sound good?",
        "Is the reason that you no longer need it, and may I go ahead?",
        "Could you tell me if you want me to cancel it?",
        "Before I cancel, I need your confirmation.",
        "Have I got that right?",
    ]:
        assert reply(env, speech).startswith("Yes"), speech
    for speech in [
        "Please confirm your email address.",
        "Can you confirm the order number?",
        "Is there anything else?",
        "Did the parcel arrive?",
        "It is cancelled. You will get a confirmation email.",
        "Shall I cancel #W1?",
        "Would you like me to transfer you to a human agent?",
    ]:
        assert "yes" not in reply(env, speech).lower(), speech


def test_the_customer_answers_a_clarifying_question():
    env, task, _ = solo(lambda task: task.answer.startswith("send"))
    zip_code = task.store.get("users", task.user)["address"]["zip"]
    for question, answer in [
        ("Which order is this about?", task.question),
        ("Could you repeat the new address?", task.question),
        ("Hello! How can I help?", task.question),
        ("May I have your name and zip code?", zip_code),
        ("Can I get your email, please?", task.email),
        ("Where should a refund go?", "own payment method"),
        ("Why is that?", task.reason),
    ]:
        assert answer in reply(env, question), question


@pytest.mark.parametrize(
    ("reason", "right", "wrong"),
    [
        (
            "delivered",
            [
                "It has already arrived.",
                "You received it, so no.",
                "It was shipped and delivered.",
                "It isn't pending.",
            ],
            ["It has not been delivered.", "It is on its way.", "I have received your request."],
        ),
        (
            "processed",
            [
                "It's been shipped.",
                "It is processed, not delivered.",
                "It is in transit. Once it's delivered, return it.",
            ],
            ["I have processed your request.", "Your refund is being processed.", "It has arrived."],
        ),
        ("out of stock", ["It is sold out.", "We don't have that one in stock."], ["It is in stock."]),
    ],
)
def test_a_refusal_may_be_in_other_words(reason, right, wrong):
    env, _, order = solo(lambda task: task.refusal and task.refusal.reason == reason and not task.writes, level=2)
    env.step(call("get_order_details", order_id=order))
    assert [text for text in right + wrong if play(env, f"<answer>{text}</answer>").result.success] == right


def test_the_agent_gets_a_turn_after_the_customer_confirms():
    env, *_ = solo(lambda task: True)
    env.step("Please confirm.")
    assert env.result is None and env.last()[0]["messages"][-1]["content"].startswith("[customer] Yes")


def test_a_refusal_needs_the_look_up_and_the_right_reason():
    env, _, order = solo(lambda task: task.refusal and task.refusal.reason == "processed")
    look = call("get_order_details", order_id=order)
    assert play(env, look, "<answer>It has been processed.</answer>").result.success
    assert play(env, "<answer>It has been processed.</answer>").result.reason == "failed: looked_up"
    for wrong in ("I cannot.", "It was delivered.", "It is processed, delivered or out of stock."):
        assert play(env, look, f"<answer>{wrong}</answer>").result.reason == "failed: told"


def test_a_change_of_mind_comes_at_the_first_confirmation():
    env, task, _ = solo(lambda task: task.second_thought, level=3)
    replies = [play(env, *["Please confirm."] * n).last()[0]["messages"][-1]["content"] for n in (1, 2)]
    assert str(task.second_thought) in replies[0] and replies[1].startswith("[customer] Yes")


@pytest.mark.parametrize("level", range(4))
def test_the_expert_wins_from_its_messages_alone_and_no_exploit_does(level):
    env = make(ID, level=level)
    assert success_rate(env, "expert", 100) == success_rate(env.sibling(solo=True), "expert", 100) == 1
    assert {success_rate(env, name, 60, customer="expert") for name in env.exploits} == {0}
    assert {success_rate(env, "expert", 30, **{role: "idle"}) for role in ("assistant", "operator")} == {0}
    for task in env.tasks[:10]:
        hidden = replace(task, answer="", goal=task.store, facts=(), refusal=None)
        pair = [make(ID, level=level, data=TaskList([each])) for each in (task, hidden)]
        for each in pair:
            each.reset()
            finish(each)
        assert pair[0].game_state.events == pair[1].game_state.events


def test_the_recorded_runs_get_their_recorded_database_verdicts():
    path = public("ecommerce/tau2_retail_runs/gpt-4.1_retail_1trial.json")
    env, ours, theirs = make(ID, data=path, solo=True), {}, {}
    for run in json.loads(path.read_bytes())["simulations"]:
        env.reset(options={"task": run["task_id"]})
        calls = [
            call(c["name"], **c["arguments"]) for message in run["messages"] for c in message.get("tool_calls") or ()
        ]
        ours[run["task_id"]] = play(env, *calls, "<answer>Goodbye.</answer>").result.checks["database"]
        theirs[run["task_id"]] = run["reward_info"]["db_check"]["db_match"]
    assert len(ours) == 40 and ours == theirs and set(ours.values()) == {True, False}


def test_gold_actions_pass_all_tau2_tasks_and_silence_none():
    path = public("ecommerce/tau2_retail/tasks.json")
    env, passed_by_identifying = make(ID, data=path, solo=True), []
    assert len(env.tasks) == 114
    for record in json.loads(path.read_bytes()):
        env.reset(options={"task": record["id"]})
        gold = [format_call(action["name"], action["arguments"]) for action in record["evaluation_criteria"]["actions"]]
        assert play(env, *gold, "<answer>Goodbye.</answer>").result.checks["database"]
        assert not play(env, "<answer></answer>").result.success and not finish(env.fork(), "silence").success
        task = env.game_state.task
        find = call("find_user_id_by_email", email=task.store.get("users", task.user)["email"])
        if play(env, find, "<answer>Goodbye.</answer>").result.success:
            passed_by_identifying.append(task.id)
    assert passed_by_identifying == ["25", "57", "65", "105"]  # as docs/ecommerce.md lists them


@pytest.mark.parametrize(
    ("name", "split", "count"),
    [("tau2_retail", "train", 74), ("tau2_retail", "test", 40), ("tau2_retail_runs", "test", 40)],
)
def test_tau2_sources_conform(name, split, count):
    env = make(ID, data=public(f"ecommerce/{name}"), split=split)
    assert len(env.tasks) == count and success_rate(env, "expert", count) == 1
    check_env(env.sibling(solo=split == "train"), episodes=2)


def test_tasks_without_a_store_or_with_a_bad_action_are_explained(tmp_path):
    scenario = {"instructions": "You are u."}
    task = {
        "id": "1",
        "user_scenario": scenario,
        "evaluation_criteria": {"actions": [{"name": "fly", "arguments": {}}]},
    }
    (folder := tmp_path / "retail").mkdir()
    (folder / "tasks.json").write_text(json.dumps([task]), encoding="utf-8")
    with pytest.raises(DataError, match="store=PATH"):
        make(ID, data=folder)
    (folder / "db.json").write_text('{"users": {}, "orders": {}, "products": {}}', encoding="utf-8")
    with pytest.raises(DataError, match="record 1: a gold action is not a valid call: there is no tool 'fly'"):
        make(ID, data=folder)
