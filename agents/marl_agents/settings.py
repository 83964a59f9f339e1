"""Checking what a user has set against the parameters of a function or a dataclass."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from marl_envs import UsageError
from marl_envs.errors import unknown

T = TypeVar("T")


def called_with(make: Callable[..., T], settings: Mapping[str, Any], kind: str) -> T:
    """`make(**settings)`, with each value converted to its parameter's annotated type."""
    parameters = inspect.signature(make, eval_str=True).parameters
    for name in settings:
        if name not in parameters:
            raise unknown(kind, name, parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in settings:
            raise UsageError(f"the {kind} {name} has no default; set it")
    return make(**{name: converted(name, value, parameters[name].annotation) for name, value in settings.items()})


def converted(name: str, value: Any, annotation: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError

    try:
        return value if annotation is inspect.Parameter.empty else TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UsageError(f"{name}={value!r}: {error.errors()[0]['msg'].lower()}") from None
