"""Formats data frames as CSV, LaTeX and Markdown."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from agents.evaluation.marks import Mark
from edgegym.tables import write_table

# Characters that pandas does not escape, and that LaTeX would misprint or read as an option.
_LATEX_SYMBOLS = {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
SIGNIFICANCE_SYMBOL = r"$^\dagger$"


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write frame without its index, with an empty cell for each missing value."""
    cells = frame.astype(object).where(frame.notna(), "")
    write_table(path, list(frame.columns), cells.itertuples(index=False))


def _apply_mark(mark: Mark, escaped_text: str) -> str:
    text = rf"\textbf{{{escaped_text}}}" if mark.is_best else escaped_text
    return text + SIGNIFICANCE_SYMBOL if mark.is_significant else text


def format_latex(frame: pd.DataFrame, marks: Mapping[tuple[int, str], Mark] | None = None) -> str:
    """Return a booktabs tabular in which every cell is plain text.

    Args:
        frame: The cells.
        marks: The emphasis of cells, by row number and column name.
    """
    styler = frame.map(str).reset_index(drop=True).style.hide(axis="index")
    styler = styler.format(escape="latex")
    for (row, column), mark in (marks or {}).items():
        cell = pd.IndexSlice[[row], [column]]
        styler = styler.format(partial(_apply_mark, mark), cell, escape="latex")
    styler = styler.format_index(escape="latex", axis="columns")
    alignments = "l" + "r" * (len(frame.columns) - 1)
    tabular = styler.to_latex(hrules=True, column_format=alignments)
    return tabular.translate(str.maketrans(_LATEX_SYMBOLS))


def format_markdown(frame: pd.DataFrame) -> str:
    """Return a Markdown table of frame, without its index."""
    separator = ["---"] * len(frame.columns)
    rows = [frame.columns, separator, *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
