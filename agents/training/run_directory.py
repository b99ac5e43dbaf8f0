"""A run's directory: its checkpoints and logs, locked against other runs."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from agents.run_log import LOG_FILENAME, SELECTION_METRIC
from agents.shipped import BEST_CHECKPOINT_FILENAME, LAST_CHECKPOINT_FILENAME
from agents.training import distributed
from agents.training.checkpoints import Checkpoint
from agents.training.config import is_same_setting
from edgegym.files import (
    PARTIAL_SUFFIX,
    check_output_directory,
    lock_directory,
    write_atomically,
)
from edgegym.tables import write_table

EVENTS_FILENAME = "events.out.tfevents.edgegym"


# Keys of a config that only loading reads. Others determine them, so resuming compares those.
_LOADING_KEYS = {"observation", "observes_objective", "objective_class", "objective_fields"}


class RunDirectory:
    """Every process reads it. Only rank 0 writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_path = path / LAST_CHECKPOINT_FILENAME

    def read_last_checkpoint(self, resume: bool) -> Checkpoint | None:
        """Return the checkpoint to resume from, or raise if the directory must not be used."""
        if not self.last_path.exists():
            check_output_directory(self.path)
            return None
        if not resume:
            raise FileExistsError(
                f"{self.path} already holds a run: add --resume, or choose another --out"
            )
        return Checkpoint.read(self.last_path)

    @contextmanager
    def acquire_lock(
        self, kind: str, config: dict[str, Any], resume: bool
    ) -> Iterator[Checkpoint | None]:
        """Lock the directory, and yield the checkpoint to resume from, if any."""
        with ExitStack() as stack:
            if distributed.get_rank() == 0:
                stack.enter_context(lock_directory(self.path))
                for temporary_path in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                    temporary_path.unlink()
            if last := self.read_last_checkpoint(resume):
                _validate_resume_config(last, kind, config)
                self._write_logs_and_best_checkpoint(last)
            elif resume and distributed.get_rank() == 0:
                print(f"{self.path} has no checkpoint yet, so the run starts at step 0.")
            distributed.wait_for_processes()
            yield last
            distributed.wait_for_processes()

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        if distributed.get_rank() == 0:
            checkpoint.save(self.last_path)
            self._write_logs_and_best_checkpoint(checkpoint)

    def _write_logs_and_best_checkpoint(self, last: Checkpoint) -> None:
        """Write the files that derive from the last checkpoint. Resuming repeats this."""
        if distributed.get_rank() > 0:
            return
        best_row = max(last.history, key=lambda row: row[SELECTION_METRIC])
        if best_row["step"] == last.step:
            best = Checkpoint(last.kind, last.config, last.step, last.weights)
            best.save(self.path / BEST_CHECKPOINT_FILENAME)
        names = list(dict.fromkeys(name for row in last.history for name in row))
        rows = ([row.get(name, "") for name in names] for row in last.history)
        write_table(self.path / LOG_FILENAME, names, rows)
        _extend_file(self.path / EVENTS_FILENAME, _serialize_events(last.history))


def _validate_resume_config(last: Checkpoint, kind: str, config: dict[str, Any]) -> None:
    """Raise if a setting differs from the stored one. A setting that was not stored may differ."""
    stored = {"kind": last.kind, **last.config}
    current = {"kind": kind, **config}
    changes = [
        f"{name} was {stored[name]!r}, now {value!r}"
        for name, value in current.items()
        if name in stored.keys() - _LOADING_KEYS and not is_same_setting(stored[name], value)
    ]
    if changes:
        raise ValueError(f"cannot resume with other settings: {'; '.join(changes)}")


def _extend_file(path: Path, content: bytes) -> None:
    """Make the file equal content, by appending if possible: TensorBoard keeps it open."""
    existing = path.read_bytes() if path.exists() else b""
    if not existing or not content.startswith(existing):
        write_atomically(path, content)
        return
    with path.open("ab") as file:
        file.write(content[len(existing) :])
        file.flush()
        os.fsync(file.fileno())


def _serialize_events(history: list[dict[str, float]]) -> bytes:
    """Return the history as an event file. SummaryWriter's thread would hang on a full disk."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for row in history:
        event = Event(step=int(row["step"]), wall_time=row["seconds"])
        for name, value in row.items():
            if name not in ("step", "seconds"):
                event.summary.value.add(tag=name, simple_value=value)
        writer.write(event.SerializeToString())
    return buffer.getvalue()


def save_learning_curve(run: Path, references: dict[str, float] | None = None) -> Path:
    """Plot validation reward against steps, and return the path of the image.

    Args:
        run: A run directory.
        references: Rewards to draw as horizontal lines, by label.
    """
    from agents.curves import plot_learning_curves  # Training needs no pandas.

    image_path = run / "learning_curve.png"
    plot_learning_curves({"validation": run}, image_path, references=references)
    return image_path
