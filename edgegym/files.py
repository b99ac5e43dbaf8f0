"""Atomic file writing."""

import io
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

PARTIAL_SUFFIX = ".partial"
LOCK_FILENAME = ".lock"
GIF_COLOR_COUNT = 96
LAST_FRAME_MILLISECONDS = 2500


def write_atomically(path: str | Path, content: bytes | str) -> None:
    """Replace the file at path with content. On any error the file is unchanged."""
    path = Path(path)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not write {path}: {error.strerror}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a Matplotlib figure in the format that the suffix names."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=Path(path).suffix[1:] or "png")
    write_atomically(path, buffer.getvalue())


def check_output_directory(path: Path) -> None:
    """Raise FileExistsError unless path is absent or a directory with only hidden files."""
    if path.is_file() or any(path.glob("[!.]*")):
        raise FileExistsError(
            f"{path} is in use by other files: choose an empty directory as --out"
        )


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create the directory and hold its lock. Raise FileExistsError if another process has it."""
    from filelock import FileLock, Timeout

    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK_FILENAME).acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"{path} is locked by another running command") from None
    with lock:
        yield


def save_animation(frames: Sequence[np.ndarray], path: str | Path, milliseconds: int = 150) -> None:
    """Write (height, width, 3) frames as a looping GIF that shows each for `milliseconds`."""
    from PIL import Image

    images = [Image.fromarray(frame) for frame in frames]
    palette = images[-1].quantize(GIF_COLOR_COUNT)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [milliseconds] * len(rest) + [LAST_FRAME_MILLISECONDS]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    write_atomically(path, buffer.getvalue())
