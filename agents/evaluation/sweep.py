"""agents.evaluate: every agent on the same test problems, for each setting of a sweep."""

import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

from agents.evaluation.results import Results
from agents.evaluation.suites import Suite, make_suite
from agents.evaluation.tasks import EvaluationTask, run_tasks
from edgegym.validation import check_count

MAX_INSTANCES = 1_000_000


def evaluate(
    agents: Mapping[str, Any] | Sequence[Any],
    env: str = "EUA-v0",
    instances: int | Sequence[Any] | None = None,
    *,
    metrics: Mapping[str, Callable[..., float]] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    jobs: int | None = None,
    resume_dir: str | Path | None = None,
    progress: bool = True,
    **env_options: Any,
) -> Results:
    """Measure agents on the same test problems. Every allocation is checked.

    Args:
        agents: A list, or a dict by label. An entry is anything that agents.load takes, an agent,
            a policy that as_agent takes, a pair of one of those and its options, or a list of those
            with one per training seed.
        env: A registered EUA id, or "station".
        instances: A count, or a list of instances or traces. The default count is 1,000, or 100
            traces, or 20 station episodes.
        metrics: Further functions (instance, allocation) -> float, by column name.
        sweep: The values to try for each of some env options.
        seed: Selects the test suite.
        jobs: joblib's n_jobs; -1 uses all cores.
        resume_dir: A directory for finished chunks, from which an interrupted call continues.
        progress: Whether to show a progress bar.
        env_options: Options of the env, such as generator and objective. The column "reward" is
            the objective's value.
    """
    if isinstance(agents, str | os.PathLike):
        agents = [agents]
    labeled = dict(agents) if isinstance(agents, Mapping) else {_get_label(a): a for a in agents}
    if not labeled or len(labeled) < len(agents) or any(entry == [] for entry in labeled.values()):
        raise ValueError("give at least one agent, and no two with one label; a dict sets labels")
    sweep, tasks = sweep or {}, []
    if not all(len(values) == len(set(map(str, values))) > 0 for values in sweep.values()):
        raise ValueError("each option of a sweep needs at least one value, and none twice")
    for name in sweep.keys() & env_options.keys():
        raise ValueError(f"{name} is both swept and set")
    problems = None if instances is None or isinstance(instances, Number) else list(instances)  # type: ignore[arg-type]
    for values in itertools.product(*sweep.values()):
        setting = dict(zip(sweep, values, strict=True))
        suite = make_suite(env, env_options | setting, seed, problems, metrics)
        size = _get_size(suite, None if problems is not None else instances)
        columns = {
            f"env_{name}" if name == "reward" else name: _get_setting_label(value)
            for name, value in setting.items()
        }
        for label, entry in labeled.items():
            runs: Any = enumerate(entry) if isinstance(entry, list) else [(None, entry)]
            for training_seed, run in runs:
                source, options = run if isinstance(run, tuple) else (run, {})
                tasks.append(
                    EvaluationTask(label, source, suite, size, columns, options, training_seed)
                )
    return run_tasks(tasks, jobs, Path(resume_dir) if resume_dir else None, progress)


def _get_size(suite: Suite, count: Any) -> int:
    if count is not None:
        check_count("instances", count, 1, MAX_INSTANCES)
    if suite.problems is None:
        return count or suite.default_size
    check_count("the number of instances", len(suite.problems), 1, MAX_INSTANCES)
    if count not in (None, 1):
        warnings.warn(f"instances is {count}, but the options fix one instance", stacklevel=3)
    return len(suite.problems)


def _get_setting_label(value: Any) -> Any:
    return value if isinstance(value, Number | str) else getattr(value, "__name__", str(value))


def _get_label(agent: Any) -> str:
    if isinstance(agent, list):
        return _get_label(agent[0]) if agent else ""
    if isinstance(agent, tuple):
        options = (f"{name}={_get_setting_label(value)}" for name, value in agent[1].items())
        return ",".join([_get_label(agent[0]), *options])
    if isinstance(agent, str | os.PathLike):
        return os.fspath(agent)
    return getattr(agent, "__name__", type(agent).__name__)
