"""System prompts, the store's policy and the tools' schemas. Level 0 keeps them to a few tokens."""

from typing import Any

from marl_envs.core.tools import tool
from marl_envs.ecommerce.operations import ADDRESS

OPERATOR_MOVES = 12
_SERVE = (
    "Plain text goes to the customer. When every request is settled, close the conversation with <answer>your last "
    "words to the customer</answer>."
)
TERSE = {"assistant": "Serve the customer.", "operator": "Work the store.", "customer": "Shop.", "solo": "Serve."}
FULL = {
    "assistant": (
        "You serve a customer of an online store, under its policy. You cannot reach the store's records: delegate "
        f"each look-up or change to the operator, who remembers nothing between jobs. {_SERVE}"
    ),
    "operator": (
        "You work an online store's records for a colleague who talks with the customer. Do what the job asks and no "
        "more, then report with <answer>what you found or did</answer>. Your colleague sees only that report. "
        f"You have {OPERATOR_MOVES} moves for each job."
    ),
    "customer": (
        "You are a customer of an online store, with the goal below. Give details only when asked, invent none, and "
        "say yes when asked to confirm something that you want."
    ),
    "solo": f"You serve a customer of an online store, under its policy, with the store's tools. {_SERVE}",
}
POLICY = (
    "Identify the customer first, by email or by name and zip code. Before any change, get the customer's yes. A "
    "pending order can be cancelled (as 'no longer needed' or 'ordered by mistake') or have its address, payment "
    "method or items changed. A delivered order's items can be returned or exchanged. A new item must be in stock. "
    "Refunds and price differences go to the order's own payment method. After a cancellation or a return, tell the "
    "customer the amount refunded. If a request is not allowed, look it up and tell the customer why."
)

_IDS = {"type": "array", "items": {"type": "string"}, "maxItems": 100}
_ADDRESS: dict[str, Any] = dict.fromkeys(ADDRESS, "string") | {
    "address2": {"type": "string", "description": "Such as 'Suite 2', or empty."},
    "state": {"type": "string", "description": "Such as 'OH'."},
    "country": {"type": "string", "description": "Such as 'USA'."},
}
_SWAP: dict[str, Any] = {"order_id": "string", "item_ids": _IDS, "new_item_ids": _IDS, "payment_method_id": "string"}

DELEGATE = (tool("delegate", "Ask the operator.", job="string"),)
STORE = (
    tool("find_user_id_by_email", "Identify a user.", email="string"),
    tool("get_order_details", "An order, such as #W1.", order_id="string"),
    tool("cancel_pending_order", "Cancel and refund.", order_id="string", reason="string"),
    tool("find_user_id_by_name_zip", "Identify a user.", first_name="string", last_name="string", zip="string"),
    tool("get_user_details", "A user's address, payment methods and order ids.", user_id="string"),
    tool("get_product_details", "A product's variants, each with its item id, price and stock.", product_id="string"),
    tool("get_item_details", "One variant of a product.", item_id="string"),
    tool("list_all_product_types", "Every product's name and product id."),
    tool("modify_pending_order_address", "Change where a pending order is sent.", order_id="string", **_ADDRESS),
    tool(
        "modify_pending_order_payment",
        "Pay a pending order another way.",
        order_id="string",
        payment_method_id="string",
    ),
    tool("modify_pending_order_items", "Swap items for variants of the same products, in order. Works once.", **_SWAP),
    tool("exchange_delivered_order_items", "Swap delivered items for variants, in order. Works once.", **_SWAP),
    tool(
        "return_delivered_order_items",
        "Take delivered items back, refunding the original payment method or a gift card. Works once.",
        order_id="string",
        item_ids=_IDS,
        payment_method_id="string",
    ),
    tool("modify_user_address", "Change a user's default address.", user_id="string", **_ADDRESS),
    tool("calculate", "Work out numbers with + - * / and parentheses.", expression="string"),
    tool("transfer_to_human_agents", "Hand over a request that no other tool can serve.", summary="string"),
)
LEVEL_0_STORE = STORE[:3]
