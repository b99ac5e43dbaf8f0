"""The trained weights that come with the package."""

import os
from pathlib import Path

SHIPPED = ("dsam", "dsam-melbourne", "graph", "ippo", "online", "online-deua", "online-geam")
BEST_CHECKPOINT_FILENAME = "best.safetensors"
LAST_CHECKPOINT_FILENAME = "last.safetensors"


def get_checkpoint_path(source: str | os.PathLike) -> Path:
    """Return the file of a shipped name, a run directory (its best checkpoint) or a path."""
    if source in SHIPPED:
        return Path(__file__).parent / "weights" / f"{source}.safetensors"
    return Path(source) / BEST_CHECKPOINT_FILENAME if Path(source).is_dir() else Path(source)
