"""What the tools read of a store's file. A fault should show on loading, and not in the middle of an episode."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from marl_envs.data.files import json_object
from marl_envs.ecommerce.store import Store, Tables
from marl_envs.errors import DataError
from marl_envs.limits import excess


class _Name(BaseModel):
    first_name: str
    last_name: str


class _Address(BaseModel):
    zip: str


class _Method(BaseModel):
    source: str
    balance: float = 0


class _User(BaseModel):
    user_id: str
    name: _Name
    email: str
    address: _Address
    payment_methods: dict[str, _Method]


class _Item(BaseModel):
    item_id: str
    product_id: str
    price: float


class _Payment(BaseModel):
    transaction_type: str
    amount: float
    payment_method_id: str


class _Order(BaseModel):
    user_id: str
    status: str
    items: list[_Item]
    payment_history: list[_Payment] = Field(min_length=1)


class _Variant(BaseModel):
    available: bool
    price: float
    options: dict[str, Any]


class _Product(BaseModel):
    name: str
    variants: dict[str, _Variant]


class _Database(BaseModel):
    users: dict[str, _User]
    orders: dict[str, _Order]
    products: dict[str, _Product]


def read_store(path: Path) -> Store:
    db = json_object(path)
    try:
        checked = _Database.model_validate(db, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise DataError(f"{path}, {'.'.join(map(str, fault['loc']))}: not a retail store's layout ({cause})") from None
    for table in ("users", "orders", "products"):
        for id, row in db[table].items():
            if too_much := excess(row):
                raise DataError(f"{path}, {table}.{id}: the record is {too_much}")
    for id, user in checked.users.items():
        if user.user_id != id:
            raise DataError(f"{path}, users.{id}: its user_id is {user.user_id!r}, and must be its key")
        if any(m.source == "gift_card" and "balance" not in m.model_fields_set for m in user.payment_methods.values()):
            raise DataError(f"{path}, users.{id}: a gift card has no balance")
    for id, order in checked.orders.items():
        if order.user_id not in checked.users:
            raise DataError(f"{path}, orders.{id}: there is no user {order.user_id!r}")
    return Store(Tables(db["users"], db["orders"], db["products"]))
