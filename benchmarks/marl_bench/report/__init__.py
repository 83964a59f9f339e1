"""Results for people: one HTML file, and tables and figures for papers. No torch."""

from marl_bench.report.exports import csv, markdown
from marl_bench.report.figures import save_curves
from marl_bench.report.page import write_report
from marl_bench.report.summaries import comparison_tables
from marl_bench.report.typesetting import latex

__all__ = ["comparison_tables", "csv", "latex", "markdown", "save_curves", "write_report"]
