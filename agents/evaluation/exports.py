"""Formats data frames as CSV, LaTeX and Markdown."""

from pathlib import Path

import pandas as pd

from edgegym.tables import write_table

# Characters that pandas does not escape, and that LaTeX would misprint or read as an option.
_LATEX_SYMBOLS = {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write frame without its index, with an empty cell for each missing value."""
    cells = frame.astype(object).where(frame.notna(), "")
    write_table(path, list(frame.columns), cells.itertuples(index=False))


def format_latex(frame: pd.DataFrame) -> str:
    """Return a booktabs tabular in which every cell is plain text."""
    styler = frame.map(str).style.hide(axis="index")
    styler = styler.format(escape="latex")
    styler = styler.format_index(escape="latex", axis="columns")
    alignments = "l" + "r" * (len(frame.columns) - 1)
    tabular = styler.to_latex(hrules=True, column_format=alignments)
    return tabular.translate(str.maketrans(_LATEX_SYMBOLS))


def format_markdown(frame: pd.DataFrame) -> str:
    """Return a Markdown table of frame, without its index."""
    separator = ["---"] * len(frame.columns)
    rows = [frame.columns, separator, *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
