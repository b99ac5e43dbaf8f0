"""Figures and viewers for the envs' render modes."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.image import FigureImage
    from matplotlib.text import Text

RENDER_MODES = ["human", "rgb_array"]
DPI = 100
WINDOW_PAUSE_SECONDS = 0.001  # The time that the window's event loop gets after each frame.


def create_figure(width: float, height: float) -> Figure:
    """Return a figure of width × height inches that uses neither a display nor pyplot's state."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=DPI, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def disable_markup(texts: Iterable[Text]) -> None:
    """Draw texts literally. By default, the part between two "$" is parsed as mathtext."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


class Scene(Protocol):
    """A drawing whose constructor takes (figure, subject) and draws the static background."""

    figure: Figure

    @property
    def artists(self) -> Sequence[Artist]:
        """The artists that change between frames, in drawing order."""

    @property
    def update_artists(self) -> Callable[..., None]:
        """The method that takes the values of a frame. Each scene defines its own parameters."""


class _Blitter:
    """Draws a scene's background once, and its artists onto a copy of that for each frame."""

    def __init__(self, scene: Scene, first_frame: Sequence[object]) -> None:
        self.scene = scene
        self.canvas = cast("FigureCanvasAgg", scene.figure.canvas)
        scene.update_artists(*first_frame)
        for artist in scene.artists:
            artist.set_animated(True)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(scene.figure.bbox)

    def draw_frame(self, frame: Sequence[object]) -> np.ndarray:
        """Return (height, width, 3) pixels."""
        self.scene.update_artists(*frame)
        self.canvas.restore_region(self.background)
        for artist in self.scene.artists:
            self.scene.figure.draw_artist(artist)
        return np.asarray(self.canvas.buffer_rgba())[..., :3].copy()


class Viewer:
    """Renders frames in one of RENDER_MODES. It keeps a scene until the subject changes."""

    def __init__(self, mode: str | None, size: tuple[float, float]) -> None:
        self.mode = mode
        self.size = size
        self.subject: object = None
        self.window: FigureImage | None = None
        self._blitter: _Blitter | None = None

    def render_frame[Subject](
        self, scene_type: Callable[[Figure, Subject], Scene], subject: Subject, *frame: object
    ) -> np.ndarray | None:
        """Return (height, width, 3) pixels, or show them in a window in "human" mode."""
        if self.mode is None:
            return None
        if self._blitter is None or subject is not self.subject:
            self._blitter = _Blitter(scene_type(create_figure(*self.size), subject), frame)
            self.subject = subject
        pixels = self._blitter.draw_frame(frame)
        if self.mode == "rgb_array":
            return pixels
        self._show_pixels(pixels)
        return None

    def _show_pixels(self, pixels: np.ndarray) -> None:
        from matplotlib import pyplot

        if self.window is None:
            self.window = pyplot.figure(figsize=self.size, dpi=DPI).figimage(pixels)
        self.window.set_data(pixels)
        pyplot.pause(WINDOW_PAUSE_SECONDS)

    def close(self) -> None:
        if self.window is not None:
            from matplotlib import pyplot

            pyplot.close(self.window.get_figure(root=True))
            self.window = None

    def __reduce__(self) -> tuple[type[Viewer], tuple[object, ...]]:
        return Viewer, (self.mode, self.size)
