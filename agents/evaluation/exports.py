"""Writes data frames as CSV and LaTeX."""

from pathlib import Path

import pandas as pd

from edgegym.tables import write_table

# Characters that pandas does not escape, and that LaTeX would misprint or read as an option.
_LATEX_SYMBOLS = {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    cells = frame.astype(object).where(frame.notna(), "")
    write_table(path, list(frame.columns), cells.itertuples(index=False))


def format_latex(frame: pd.DataFrame) -> str:
    """Return a booktabs tabular in which every cell is plain text."""
    style = frame.map(str).style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    text = style.to_latex(hrules=True, column_format="l" + "r" * (frame.shape[1] - 1))
    return text.translate(str.maketrans(_LATEX_SYMBOLS))
