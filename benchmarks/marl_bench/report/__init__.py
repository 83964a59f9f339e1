"""Results for people: one HTML file, tables for papers, the terminal, and a figure. No torch."""

from marl_bench.report.exports import csv, latex, markdown
from marl_bench.report.figures import save_curves
from marl_bench.report.page import write_report
from marl_bench.report.tables import Table, audit_tables, comparison_tables
from marl_bench.report.terminal import show_comparison, show_table

__all__ = [
    "Table",
    "audit_tables",
    "comparison_tables",
    "csv",
    "latex",
    "markdown",
    "save_curves",
    "show_comparison",
    "show_table",
    "write_report",
]
