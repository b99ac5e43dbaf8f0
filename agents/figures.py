"""What the figures of evaluations and of training runs share."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgegym.files import save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Sizes in inches.
FIGURE_WIDTH = 7
FIGURE_HEIGHT = 4.2
GRID_OPACITY = 0.3


def save_axes(axes: Axes, path: str | Path | None) -> None:
    """Write the figure of axes, unless path is None."""
    if path is not None:
        figure = axes.get_figure(root=True)
        assert figure is not None
        save_figure(figure, path)
