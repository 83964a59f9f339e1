"""A small store for each task, and requests from one cancellation up to several orders with changes of mind."""

from functools import cache
from random import Random
from typing import Any

from marl_envs.ecommerce import prompts
from marl_envs.ecommerce.operations import ADDRESS, REASONS, WRITES
from marl_envs.ecommerce.planning import refund, refusal, write_call
from marl_envs.ecommerce.requests import Refusal, Request, Visit
from marl_envs.ecommerce.store import Row, Store, Tables

_FIRST = ("ada", "bo", "cy", "di", "eli", "fay", "gus", "ivy", "jo", "kai", "lea", "max")
_LAST = ("ash", "birch", "cedar", "elm", "fern", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew")
_PRODUCTS = ("kettle", "desk lamp", "backpack", "umbrella", "teapot", "blanket", "helmet", "tent", "radio", "scarf")
_COLOURS = ("red", "blue", "green", "black", "white")
_TOWNS = (("Ashford", "OR"), ("Brook", "TX"), ("Carden", "OH"), ("Dunmore", "NY"))
_METHODS = ("credit_card", "paypal", "gift_card")
# By level: the number of requests, their kinds, the chance that one is forbidden, and that of a change of mind.
_REQUESTS = ((1, 1), (1, 1), (1, 2), (2, 3))
_KINDS = ("cancel", "cancel address payment return", *["cancel address payment modify return exchange"] * 2)
_FORBIDDEN = (0.3, 0.25, 0.3, 0.4)
_SECOND_THOUGHT = (0.0, 0.0, 0.3, 0.5)


@cache
def _catalogue() -> dict[str, Row]:
    rng = Random("catalogue")
    products: dict[str, Row] = {}
    for number, name in enumerate(_PRODUCTS):
        base, missing = rng.randint(15, 120), rng.choice(_COLOURS)
        variants = [
            {
                "item_id": str(7000 + 10 * number + index),
                "options": {"colour": colour},
                "available": colour != missing,
                "price": round(base + rng.uniform(0, 12), 2),
            }
            for index, colour in enumerate(_COLOURS)
        ]
        id = str(500 + number)
        products[id] = {"name": name, "product_id": id, "variants": {each["item_id"]: each for each in variants}}
    return products


def _address(rng: Random) -> dict[str, str]:
    street = f"{rng.randint(1, 999)} {rng.choice(_LAST).title()} Road"
    parts = (street, f"Unit {rng.randint(1, 99)}", *rng.choice(_TOWNS), "USA", str(rng.randint(10000, 99999)))
    return dict(zip(ADDRESS, parts, strict=True))


def _user(level: int, first: str, rng: Random) -> dict[str, Any]:
    last = rng.choice(_LAST)
    methods: dict[str, Row] = {}
    for source in _METHODS:
        id = f"{source}_{rng.randint(100, 999)}"
        methods[id] = {"source": source, "id": id} | ({"balance": 900.0} if source == "gift_card" else {})
    return {
        "user_id": f"{first}_{last}_{rng.randint(10, 99)}" if level else first,
        "name": {"first_name": first.title(), "last_name": last.title()},
        "address": _address(rng),
        "email": f"{first}.{last}@example.com" if level else f"{first}@x",
        "payment_methods": methods,
        "orders": [],
    }


def _order(level: int, id: str, user: Row, status: str, rng: Random) -> Row:
    items = []
    for product in rng.sample(list(_catalogue().values()), rng.randint(1, 1 + level)):
        variant = rng.choice([each for each in product["variants"].values() if each["available"]])
        items.append({"name": product["name"], "product_id": product["product_id"]} | variant)
        del items[-1]["available"]
    amount = round(sum(item["price"] for item in items), 2) if level else rng.randint(11, 29)
    paid = {
        "transaction_type": "payment",
        "amount": amount,
        "payment_method_id": rng.choice(list(user["payment_methods"])),
    }
    user["orders"].append(id)
    fields = {"order_id": id, "user_id": user["user_id"], "address": user["address"], "items": items}
    return fields | {"status": status, "payment_history": [paid]}


def _request(kind: str, order: Row, user: Row, forbidden: bool, rng: Random) -> Request:
    item = rng.choice(order["items"])
    if kind == "address":
        return Request(kind, order["order_id"], value=", ".join(_address(rng).values()))
    if kind == "payment":
        used = user["payment_methods"][order["payment_history"][0]["payment_method_id"]]["source"]
        return Request(kind, order["order_id"], value=rng.choice([m for m in _METHODS if m != used]).replace("_", " "))
    if kind in ("modify", "exchange"):
        variants = _catalogue()[item["product_id"]]["variants"].values()
        others = [v for v in variants if v["item_id"] != item["item_id"] and v["available"] != forbidden]
        return Request(kind, order["order_id"], item["name"], rng.choice(others)["options"]["colour"])
    return Request(kind, order["order_id"], item["name"] if kind == "return" else "")


def generate(level: int, rng: Random) -> Visit:
    user, *others = (_user(level, first, rng) for first in rng.sample(_FIRST, 3 if level else 1))
    ids = [f"#W{number}" for number in rng.sample(range(1000, 10000) if level else range(1, 10), 9)]
    kinds = [rng.choice(_KINDS[level].split()) for _ in range(rng.randint(*_REQUESTS[level]))]
    forbidden = rng.random() < _FORBIDDEN[level] and kinds[-1] != "return"
    orders, requests = {}, []
    for position, kind in enumerate(kinds):
        refused = forbidden and position == len(kinds) - 1
        status = "delivered" if kind in ("return", "exchange") else "pending"
        if refused and kind not in ("modify", "exchange"):
            status = rng.choice(("processed", "delivered"))
        id = ids.pop()
        orders[id] = _order(level, id, user, status, rng)
        requests.append(_request(kind, orders[id], user, refused, rng))
    for owner in [user, *others] if level else ():
        id = ids.pop()
        orders[id] = _order(level, id, owner, rng.choice(("pending", "processed", "delivered")), rng)
    store = Store(Tables({each["user_id"]: each for each in (user, *others)}, orders, _catalogue()))

    wanted, second_thought, reason = list(requests), None, rng.choice(REASONS)
    if rng.random() < _SECOND_THOUGHT[level] and not (forbidden and len(requests) == 1):
        order = orders[requests[0].order]
        instead = ("return", "exchange") if order["status"] == "delivered" else ("cancel", "address", "modify")
        kind = rng.choice([kind for kind in instead if kind != requests[0].kind])
        wanted[0] = second_thought = _request(kind, order, user, False, rng)
    goal, turned_down = store, None
    facts: list[str] = []
    writes = []
    for request in wanted:
        order = orders[request.order]
        product = next((p for p in _catalogue().values() if p["name"] == request.product), None)
        if why := refusal(request, order, product):
            turned_down = Refusal(request.order, why)
        else:
            name, arguments = write_call(request, order, product, user, reason)
            goal = WRITES[name](goal, arguments)
            writes.append((name, arguments))
            facts += filter(None, [refund(request, order) if level else "refunded"])

    opening = " ".join(f"Please {request}." for request in requests) if level else str(requests[0])
    name = " ".join(user["name"].values())
    scenario = f"You are {name}, zip code {user['address']['zip']}, {user['email']}. " if level else f"{user['email']} "
    scenario += f"{opening} If you cancel, your reason is: {reason}." if level else f"{opening} {reason}"
    if second_thought is not None:
        scenario += f" When first asked to confirm, change your mind and ask to {second_thought}."
    outcome = [f"refuse ({turned_down.reason})" if turned_down and r is wanted[-1] else str(r) for r in wanted]
    return Visit(
        question=opening,
        answer="; ".join([*outcome, *(f"tell {fact}" for fact in facts)]),
        kind="refusal" if forbidden else "change of mind" if second_thought else "plain",
        store=store,
        goal=goal,
        user=user["user_id"],
        scenario=scenario,
        facts=tuple(facts),
        policy=prompts.POLICY if level else "",
        writes=tuple(writes),
        email=user["email"],
        reason=reason,
        second_thought=second_thought,
        refusal=turned_down,
    )
