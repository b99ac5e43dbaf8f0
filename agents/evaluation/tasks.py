"""Runs evaluation tasks in chunks: in parallel, with progress, and resumably."""

import copy
import inspect
import itertools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from tqdm import tqdm

import edgegym
from agents import registry
from agents.evaluation.results import SEED_COLUMN, Results
from agents.evaluation.suites import SUITE_VERSION, Row, Suite
from agents.shipped import get_checkpoint_path
from edgegym.files import write_atomically
from edgegym.fingerprints import compute_fingerprint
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
    source: Any  # What agents.load takes, or the agent itself.
    suite: Suite
    size: int
    setting: dict[str, Any] = field(default_factory=dict)  # Its columns in the results.
    options: dict[str, Any] = field(default_factory=dict)
    training_seed: int | None = None

    def load_agent(self) -> Any:
        suite = self.suite
        if not isinstance(self.source, str | os.PathLike):
            return suite.wrap_agent(self.source, self.options)
        kwargs = suite.get_agent_kwargs()
        return suite.wrap_agent(
            registry.load_for_problem(self.source, suite.problem, kwargs, self.options), {}
        )

    def is_built_in(self) -> bool:
        return isinstance(self.source, str | os.PathLike) and not is_import_path(self.source)

    def list_chunks(self) -> list[range]:
        size = _CHUNK_SIZES.get(str(self.source), self.suite.max_chunk_size)
        return [range(first, min(first + size, self.size)) for first in range(0, self.size, size)]

    def compute_cache_key(self) -> str:
        """Return a digest of the suite's options, and of the agent's options, weights and code."""
        sources = [self.source, *self.options.values()]
        files: list[Any] = [
            get_checkpoint_path(s) for s in sources if isinstance(s, str | os.PathLike)
        ]
        files.append(str(self.source).split(":", 2)[-1] if self.is_built_in() else None)
        try:
            content = str(self.source)
            if not self.is_built_in():
                agent = self.load_agent()
                policy, content = getattr(agent, "policy", agent), joblib.hash(agent)
                module = inspect.getmodule(policy if inspect.isroutine(policy) else type(policy))
                files.append(getattr(module, "__file__", None))
            versions = (edgegym.__version__, SUITE_VERSION)
            return compute_fingerprint(
                (versions, self.suite.get_cache_key(), self.options, content, files)
            )
        except Exception:  # An object that cannot be hashed is never taken for another.
            return os.urandom(16).hex()


def _run_chunk(
    number: int, task: EvaluationTask, chunk: range, shares_memory: bool, with_digest: bool
) -> tuple[int, dict[str, Any]]:
    try:
        agent = task.load_agent()
        if task.is_built_in():
            task.suite.warm_up(agent)
        elif shares_memory:
            agent = copy.deepcopy(agent)
        rows = task.suite.evaluate_agent(agent, chunk)
    except Exception as error:
        error.add_note(f"while evaluating {task.label}")
        raise
    digest = task.suite.compute_digest(chunk) if with_digest else None
    return number, {
        "rows": [{"instance": i} | row for i, row in zip(chunk, rows, strict=True)],
        "digest": digest,
    }


def _run_in_parallel(calls: list[Any], jobs: int | None) -> Iterator[Any]:
    backend, _ = joblib.parallel.get_active_backend()
    if getattr(backend, "supports_return_generator", False):
        yield from joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls)
        return
    with joblib.Parallel(jobs) as parallel:  # Ray returns only whole lists, so submit batches.
        for batch in itertools.batched(calls, 4 * joblib.effective_n_jobs(jobs), strict=False):
            yield from parallel(batch)


def run_tasks(
    tasks: Sequence[EvaluationTask],
    jobs: int | None,
    resume_dir: Path | None,
    progress: bool = True,
) -> Results:
    """Finished chunks are kept in resume_dir until all are done, and are then removed."""
    if jobs not in (None, -1):
        check_count("jobs (or -1 for all cores)", jobs)
    chunks: list[tuple[EvaluationTask, range]] = []
    paths, notes = [], {}
    for task in tasks:  # Loading every agent first reports a mistake before any work is done.
        notes[task.label] = ", ".join(task.suite.describe_agent(task.load_agent()))
        key = task.compute_cache_key() if resume_dir else ""
        for chunk in task.list_chunks():
            chunks.append((task, chunk))
            if resume_dir:
                name = compute_fingerprint((key, str(task.setting), chunk.start, chunk.stop))
                paths.append(resume_dir / f"{name}.json")
    done: dict[int, list[Row]] = {}
    for number, path in enumerate(paths):
        with suppress(FileNotFoundError):
            saved, (task, chunk) = json.loads(path.read_text()), chunks[number]
            if saved["digest"] == task.suite.compute_digest(chunk):
                done[number] = saved["rows"]

    backend, default_jobs = joblib.parallel.get_active_backend()
    is_parallel = (default_jobs if jobs is None else jobs) not in (None, 1)
    flags = (is_parallel and type(backend).__name__ != "LokyBackend", bool(paths))
    calls = [
        joblib.delayed(_run_chunk)(n, *one, *flags) for n, one in enumerate(chunks) if n not in done
    ]
    with tqdm(
        desc="evaluate",
        total=sum(task.size for task in tasks),
        initial=sum(map(len, done.values())),
        disable=not progress,
        delay=1,
        mininterval=1,
        smoothing=0,  # Agents differ widely in speed, so the recent rate predicts little.
        file=sys.stderr,
    ) as bar:
        for number, result in _run_in_parallel(calls, jobs):
            done[number] = result["rows"]
            if paths:
                write_atomically(paths[number], json.dumps(result))
            bar.update(len(result["rows"]))
    has_seeds = any(task.training_seed is not None for task in tasks)
    table = pd.DataFrame(
        task.setting
        | {"agent": task.label}
        | ({SEED_COLUMN: task.training_seed or 0} if has_seeds else {})
        | row
        for number, (task, _) in enumerate(chunks)
        for row in done[number]
    )
    for path in paths:
        path.unlink(missing_ok=True)
    suite = tasks[0].suite
    return Results(
        table, list(tasks[0].setting), suite.get_shown_metrics(), suite.get_fractions(), notes
    )
