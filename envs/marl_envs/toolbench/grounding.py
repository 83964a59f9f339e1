"""What a rule can check on a ToolBench query: that arguments have a source, and that the answer uses responses."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from marl_envs.core.tools import Tool
from marl_envs.toolbench import stated
from marl_envs.toolbench.queries import Arguments, Query
from marl_envs.toolbench.stated import Value, words

MAX_OTHER_NUMBERS = 40
"""An answer with more numbers than this that are in no response is guessing."""
_KEY = re.compile(r"""["']([^"'\\]{0,80})\\*["']\s*:""")


class Served(NamedTuple):
    """A valid call, and what the API answered."""

    name: str
    arguments: Arguments
    response: str


def arguments_hold(task: Query, served: Sequence[Served]) -> bool:
    """Whether every relevant API had a call whose arguments are grounded."""
    values = stated.values_in(task.question, task.tools)
    for tool in task.tools:
        if tool.name in task.relevant:
            returned = {word for call in served if call.name != tool.name for word in findings(task, call)}
            calls = (call.arguments for call in served if call.name == tool.name)
            if not any(_grounded(arguments, tool, task.question, values, returned) for arguments in calls):
                return False
    return True


def _grounded(arguments: Arguments, tool: Tool, query: str, values: Sequence[Value], returned: set[str]) -> bool:
    """`returned` holds the words that other APIs answered with, since one call may feed the next."""
    fits = stated.fits(tool, values)
    sourced = {
        parameter
        for parameter, given in arguments.items()
        if _is_stated(given, values) or not returned.isdisjoint(words(given))
    }
    if fits and not sourced:
        return False
    for parameter in set(tool.parameters["required"]) - sourced:
        schema, given = tool.parameters["properties"][parameter], arguments[parameter]
        if any(fit.sure and fit.parameter == parameter for fit in fits):
            return False
        left_blank = given == "" and sourced  # as a first page's cursor is
        if (
            stated.example(schema)
            and not left_blank
            and not _is_plausible(given, stated.example(schema), f"{query} {schema['description']}")
        ):
            return False
    return True


def _is_stated(given: object, values: Iterable[Value]) -> bool:
    """A value may be given with more around it, or in part, as `New York` is of `New York City`."""
    ours = set(words(given))
    theirs = (set(words(value.text)) for value in values)
    return any(each <= ours or (ours <= each and len("".join(ours)) > 3) for each in theirs)


def _is_plausible(given: object, example: str, known: str) -> bool:
    """For a value that the query leaves open: it uses known words, or is written as the example is."""
    if not isinstance(given, str) or given.casefold() == example.casefold():
        return True
    if any(len(word) > 1 for word in set(words(given)) & set(words(known))):
        return True
    return len(given) > 1 and stated.shape(given) == stated.shape(example) != "a"


def findings(task: Query, call: Served) -> list[str]:
    """The words of a response that only its reader can know: numbers and long words, but no key and nothing asked."""
    known = set(words([task.question, call.arguments, _KEY.findall(call.response)]))
    telling = (word for word in words(call.response) if len(word) > 4 or (len(word) > 1 and not word.isalpha()))
    return [word for word in telling if word not in known]


def answer_holds(task: Query, served: Sequence[Served], answer: str) -> bool:
    """Whether the answer quotes a response. Where the responses hold no finding, any of their words will do."""
    returned = {word for call in served for word in words(call.response)}
    quotable = {word for call in served for word in findings(task, call)} or returned
    said = set(words(answer)) | set(words(re.sub(r"(?<=\d),(?=\d{3})", "", answer)))
    guesses = [word for word in said - returned if word.isdecimal()]
    return not said.isdisjoint(quotable) and len(guesses) <= MAX_OTHER_NUMBERS
