"""Writes the ids of sites beside their markers, with as little overlap as possible."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from edgegym.rendering import disable_markup

MAX_LABEL_LENGTH = 24
FONT_SIZE = 8
POINTS_PER_INCH = 72
GAP_IN_POINTS = 2  # Between a marker and its label.
BACKGROUND_STYLE = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}
# A label's direction from its marker, and its horizontal and vertical alignment, by preference.
PLACEMENTS = (
    ((1, 0), "left", "center"),
    ((-1, 0), "right", "center"),
    ((0, 1), "center", "bottom"),
    ((0, -1), "center", "top"),
    ((1, 1), "left", "bottom"),
    ((-1, 1), "right", "bottom"),
    ((1, -1), "left", "top"),
    ((-1, -1), "right", "top"),
)


def _format_label(site_id: str) -> str:
    """Truncate a long id, and replace the characters that the font lacks."""
    if len(site_id) > MAX_LABEL_LENGTH:
        half_length = MAX_LABEL_LENGTH // 2
        site_id = f"{site_id[:half_length]}…{site_id[1 - half_length :]}"
    font = get_font(findfont(FontProperties()))
    return "".join(
        character if font.get_char_index(ord(character)) else "\N{REPLACEMENT CHARACTER}"
        for character in site_id
    )


def _place_label(label: Annotation, placement_index: int, distance: float) -> Bbox:
    """Apply an entry of PLACEMENTS at distance in points. Return the label's box in pixels."""
    (x, y), horizontal, vertical = PLACEMENTS[placement_index]
    label.xyann = (x * distance, y * distance)
    label.set(horizontalalignment=horizontal, verticalalignment=vertical)
    return label.get_window_extent()


def draw_labels(
    axes: Axes, sites: np.ndarray, site_ids: Sequence[str], marker_size: float, zorder: float
) -> None:
    """Label sites (n_servers, 2), whose markers are marker_size points wide.

    The rest of the figure must be complete, as this computes its layout.
    """
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    half_size = marker_size / 2 * figure.dpi / POINTS_PER_INCH
    centers = axes.transData.transform(sites)
    occupied_boxes = [Bbox([center - half_size, center + half_size]) for center in centers]
    distance = marker_size / 2 + GAP_IN_POINTS
    for (x, y), site_id in zip(sites, site_ids, strict=True):
        label = axes.annotate(_format_label(site_id), (x, y), (0, 0), textcoords="offset points")
        label.set(fontsize=FONT_SIZE, zorder=zorder, in_layout=False, bbox=BACKGROUND_STYLE)
        disable_markup([label])
        boxes = [_place_label(label, index, distance) for index in range(len(PLACEMENTS))]
        # A label first stays within the axes, and then overlaps the fewest boxes.
        costs = [
            (-axes.bbox.count_contains(box.corners()), box.count_overlaps(occupied_boxes))
            for box in boxes
        ]
        occupied_boxes.append(_place_label(label, costs.index(min(costs)), distance))
