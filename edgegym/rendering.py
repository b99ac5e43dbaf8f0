"""Figures and viewers for the envs' render modes."""

from typing import Any, Protocol

import numpy as np

RENDER_MODES = ["human", "rgb_array"]


def create_figure(width: float, height: float) -> Any:
    """Return a figure of width × height inches that uses neither a display nor pyplot's state."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=100, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


class Scene(Protocol):
    """A drawing whose constructor takes (figure, subject) and draws the static background."""

    figure: Any
    artists: list[Any]  # The artists that change between frames, in drawing order.

    def update_artists(self, *frame: Any) -> None: ...


class Viewer:
    """Renders frames. It draws a subject's background once, and blits the artists onto it."""

    def __init__(self, mode: str | None, size: tuple[float, float]) -> None:
        self.mode, self.size = mode, size
        self.subject: Any = None
        self.scene: Any = None
        self.window: Any = None

    def render_frame(self, scene_type: Any, subject: Any, *frame: Any) -> np.ndarray | None:
        """Return (height, width, 3) pixels, or show them in a window in "human" mode."""
        if self.mode is None:
            return None
        if subject is not self.subject:
            self.subject, self.scene = subject, scene_type(create_figure(*self.size), subject)
            self.scene.update_artists(*frame)
            for artist in self.scene.artists:
                artist.set_animated(True)
            self.scene.figure.canvas.draw()
            self.background = self.scene.figure.canvas.copy_from_bbox(self.scene.figure.bbox)
        figure = self.scene.figure
        self.scene.update_artists(*frame)
        figure.canvas.restore_region(self.background)
        for artist in self.scene.artists:
            figure.draw_artist(artist)
        pixels = np.asarray(figure.canvas.buffer_rgba())[..., :3].copy()
        if self.mode == "rgb_array":
            return pixels

        from matplotlib import pyplot

        self.window = self.window or pyplot.figure(figsize=self.size, dpi=100).figimage(pixels)
        self.window.set_data(pixels)
        pyplot.pause(0.001)
        return None

    def close(self) -> None:
        if self.window is not None:
            from matplotlib import pyplot

            pyplot.close(self.window.figure)
            self.window = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Viewer, (self.mode, self.size)
