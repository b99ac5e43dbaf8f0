"""Runs evaluation tasks in chunks: in parallel, with progress, and resumably."""

import copy
import inspect
import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
from tqdm import tqdm

import edgegym
from agents.evaluation.results import SEED_COLUMN, Results
from agents.evaluation.suites import SUITE_VERSION, Row, Suite
from agents.parallel import run_in_parallel
from agents.shipped import get_checkpoint_path
from edgegym.files import write_atomically
from edgegym.fingerprints import compute_fingerprint
from edgegym.progress import enable_progress
from edgegym.user_code import is_import_path
from edgegym.validation import check_count

# Problems between saves, for the slow agents.
_CHUNK_SIZES = {
    "optimal": 1,
    "hindsight": 1,
    "upper-bound": 1,
    "serve-most": 4,
    "ga": 4,
    "search": 50,
}


@dataclass
class EvaluationTask:
    """One agent on the first `size` problems of one suite."""

    label: str
    source: object  # What agents.load takes, or the agent itself.
    suite: Suite
    size: int
    setting: dict[str, Any] = field(default_factory=dict)  # Its columns in the results.
    options: dict[str, Any] = field(default_factory=dict)
    training_seed: int | None = None

    @property
    def is_named(self) -> bool:
        """Whether the source is a built-in name or a checkpoint."""
        return isinstance(self.source, str | os.PathLike) and not is_import_path(self.source)

    @property
    def requires_replay_check(self) -> bool:
        """Whether the agent or the env runs code that the suite's digest does not probe."""
        plain_types = (bool, int, float, str, os.PathLike, type(None))
        has_plain_options = all(
            isinstance(value, plain_types) and not is_import_path(value)
            for value in self.options.values()
        )
        return self.suite.has_unprobed_code or not (self.is_named and has_plain_options)

    def load_agent(self) -> object:
        return self.suite.load_agent(self.source, self.options)

    def list_chunks(self) -> list[range]:
        size = _CHUNK_SIZES.get(str(self.source), self.suite.max_chunk_size)
        return [range(first, min(first + size, self.size)) for first in range(0, self.size, size)]

    def compute_cache_key(self) -> str:
        """Return a digest of the suite's options, and of the agent's options, weights and state."""
        files: list[object] = [
            get_checkpoint_path(source)
            for source in (self.source, *self.options.values())
            if isinstance(source, str | os.PathLike)
        ]
        if self.is_named:
            content = str(self.source)
            files.append(content.split(":", 2)[-1])  # The path in "sb3:ALGORITHM:path".
        else:
            agent = self.load_agent()
            policy = getattr(agent, "policy", agent)
            module = inspect.getmodule(policy if inspect.isroutine(policy) else type(policy))
            files.append(getattr(module, "__file__", None))
            try:
                content = joblib.hash(agent)
            except Exception:  # An object that cannot be pickled is never taken for another.
                return os.urandom(16).hex()
        versions = (edgegym.__version__, SUITE_VERSION)
        suite_key = self.suite.get_cache_key()
        return compute_fingerprint((versions, suite_key, self.options, content, files))


class _Chunk(NamedTuple):
    task: EvaluationTask
    indices: range
    path: Path | None  # Where its result is saved.


def _evaluate_chunk(chunk: _Chunk, copies_agent: bool, progress: bool) -> list[Row]:
    task = chunk.task
    try:
        agent = task.load_agent()
        if copies_agent and not task.is_named:
            agent = copy.deepcopy(agent)
        with enable_progress(progress):
            rows = task.suite.evaluate_agent(agent, chunk.indices)
    except Exception as error:
        error.add_note(f"while evaluating {task.label}")
        raise
    return [{"instance": index} | row for index, row in zip(chunk.indices, rows, strict=True)]


def _run_chunk(
    number: int, chunk: _Chunk, copies_agent: bool, progress: bool
) -> tuple[int, list[Row], str | None]:
    """Return number, the chunk's rows and, if they will be saved, the suite's digest."""
    rows = _evaluate_chunk(chunk, copies_agent, progress)
    digest = None if chunk.path is None else chunk.task.suite.compute_digest(chunk.indices)
    return number, rows, digest


def _are_rows_equal(row: Row, other: Row) -> bool:
    return row.keys() == other.keys() and all(
        math.isclose(row[name], other[name]) or (math.isnan(row[name]) and math.isnan(other[name]))
        for name in row.keys() - {"seconds"}
    )


def _read_saved_rows(chunk: _Chunk) -> list[Row] | None:
    """Return the chunk's saved rows if they still hold. User code must repeat the first row."""
    if chunk.path is None or not chunk.path.exists():
        return None
    saved = json.loads(chunk.path.read_text())
    if saved["digest"] != chunk.task.suite.compute_digest(chunk.indices):
        return None
    if chunk.task.requires_replay_check:
        (row,) = _evaluate_chunk(chunk._replace(indices=chunk.indices[:1]), True, False)
        if not _are_rows_equal(row, saved["rows"][0]):
            return None
    return saved["rows"]


def _list_chunks(task: EvaluationTask, resume_dir: Path | None) -> list[_Chunk]:
    if resume_dir is None:
        return [_Chunk(task, indices, None) for indices in task.list_chunks()]
    key = (task.compute_cache_key(), task.label, task.training_seed, str(task.setting))
    return [
        _Chunk(task, indices, resume_dir / f"{compute_fingerprint(repr((key, indices)))}.json")
        for indices in task.list_chunks()
    ]


def _collect_notes(tasks: Sequence[EvaluationTask]) -> dict[str, str]:
    """Return each label's notes. Loading every agent reports a mistake before any work is done."""
    descriptions: dict[str, list[list[str]]] = {}
    for task in tasks:
        description = task.suite.describe_agent(task.load_agent(), task.is_named)
        descriptions.setdefault(task.label, []).append(description)
    notes = {}
    for label, rows in descriptions.items():
        distinct_notes = dict.fromkeys(note for row in rows for note in row)
        notes[label] = ", ".join(
            note if all(note in row for row in rows) else f"{note} in some rows"
            for note in distinct_notes
        )
    return notes


def _shares_agents_between_workers(jobs: int | None) -> bool:
    """Return whether joblib may run several calls on one agent object at once."""
    backend, default_jobs = joblib.parallel.get_active_backend()
    is_parallel = (default_jobs if jobs is None else jobs) not in (None, 1)
    return is_parallel and not isinstance(backend, joblib.parallel.LokyBackend)


def _run_chunks(chunks: Sequence[_Chunk], jobs: int | None, progress: bool) -> list[list[Row]]:
    """Return the rows of each chunk, and save those that are computed."""
    done = {}
    for number, chunk in enumerate(chunks):
        if (saved_rows := _read_saved_rows(chunk)) is not None:
            done[number] = saved_rows
    copies_agent = _shares_agents_between_workers(jobs)
    calls = [
        joblib.delayed(_run_chunk)(number, chunk, copies_agent, progress)
        for number, chunk in enumerate(chunks)
        if number not in done
    ]
    with tqdm(
        desc="evaluate",
        total=sum(len(chunk.indices) for chunk in chunks),
        initial=sum(map(len, done.values())),
        disable=not progress,
        delay=1,
        mininterval=1,
        smoothing=0,  # Agents differ widely in speed, so the recent rate predicts little.
        file=sys.stderr,
    ) as bar:
        for number, rows, digest in run_in_parallel(calls, jobs):
            done[number] = rows
            if path := chunks[number].path:
                write_atomically(path, json.dumps({"rows": rows, "digest": digest}))
            bar.update(len(rows))
    return [done[number] for number in range(len(chunks))]


def run_tasks(
    tasks: Sequence[EvaluationTask],
    jobs: int | None,
    resume_dir: Path | None,
    progress: bool = True,
) -> Results:
    """Finished chunks are kept in resume_dir until all are done, and are then removed."""
    if jobs not in (None, -1):
        check_count("jobs (or -1 for all cores)", jobs)
    notes = _collect_notes(tasks)
    chunks = [chunk for task in tasks for chunk in _list_chunks(task, resume_dir)]
    has_seeds = any(task.training_seed is not None for task in tasks)
    records = []
    for chunk, rows in zip(chunks, _run_chunks(chunks, jobs, progress), strict=True):
        keys = chunk.task.setting | {"agent": chunk.task.label}
        if has_seeds:
            keys[SEED_COLUMN] = chunk.task.training_seed or 0
        records += [keys | row for row in rows]
    for chunk in chunks:
        if chunk.path is not None:
            chunk.path.unlink(missing_ok=True)
    first = tasks[0]
    fractions = tuple(
        name
        for name in first.suite.get_fractions()
        if all(name in task.suite.get_fractions() for task in tasks)
    )
    shown_metrics = first.suite.get_shown_metrics()
    return Results(pd.DataFrame(records), list(first.setting), shown_metrics, fractions, notes)
