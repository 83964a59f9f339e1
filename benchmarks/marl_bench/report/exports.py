"""A table as CSV or Markdown. Names come from users, and stay text in each."""

import re
from collections.abc import Iterable

from marl_bench.report.tables import Rate, Table, Value, text
from marl_bench.sheets import one_line, sheet

# An underscore between letters or digits is never emphasis. Links also form from a bare address.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def csv(table: Table) -> str:
    """`table` as CSV text. Rates are fractions, with an interval's ends and the verdict in columns of their own."""
    columns: list[list[Value]] = []
    for place, name in enumerate(table.columns):
        values = [row[place] for row in table.rows]
        rates = [value if isinstance(value, Rate) else None for value in values]
        columns.append([name, *(value.value if isinstance(value, Rate) else value for value in values)])
        if any(rate and rate.bounds for rate in rates):
            for end, word in enumerate(("low", "high")):
                columns.append([f"{name} {word}", *(r.bounds[end] if r and r.bounds else None for r in rates)])
        if any(rate and rate.verdict for rate in rates):
            columns.append([f"{name} verdict", *(rate.verdict if rate else None for rate in rates)])
    return sheet(zip(*columns, strict=True))


def markdown(table: Table) -> str:
    """`table` as the text of a Markdown pipe table, followed by its note."""

    def escaped(value: Value) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", one_line(text(value)))

    def line(entries: Iterable[str]) -> str:
        return f"| {' | '.join(entries)} |\n"

    rule = line("---:" if numeric else "---" for numeric in table.numeric)
    body = "".join(line(map(escaped, row)) for row in table.rows)
    return line(map(escaped, table.columns)) + rule + body + (f"\n{escaped(table.note)}\n" if table.note else "")
