import pytest

from marl_envs.core.tools import ToolError, openai_parameters, tool


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 10**400])
def test_an_odd_number_is_an_error_that_the_agent_is_shown(value):
    with pytest.raises(ToolError, match="too large, or NaN"):
        tool("f", "", x={"type": "number", "multipleOf": 0.25}).check({"x": value})


def test_unique_items_compares_as_json_does_and_not_every_pair():
    unique = tool("f", "", x={"uniqueItems": True})
    unique.check({"x": [1, True, "1", [1], {"a": 1}, {"a": True}, [], {}]})
    unique.check({"x": [{"n": n} for n in range(20_000)]})  # pair by pair, this takes minutes
    with pytest.raises(ToolError, match="must all differ"):
        unique.check({"x": [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]})


def test_a_schema_for_openai_has_items_and_properties_at_every_depth():
    inner = {"items": {"anyOf": [{"type": ["array", "null"]}, {"type": "object"}]}, "type": "array"}
    given = {"properties": {"items": inner}, "oneOf": [{"required": ["items"]}]}
    options = [{"type": ["array", "null"], "items": {}}, {"type": "object", "properties": {}}]
    wanted = {"type": "object", "properties": {"items": {"type": "array", "items": {"anyOf": options}}}}
    assert openai_parameters(given) == wanted and "items" not in inner["items"]["anyOf"][0]
