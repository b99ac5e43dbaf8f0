"""agents.evaluate: every agent on the same test problems, for each setting of a sweep."""

import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

from agents.envs import STATION_IDS
from agents.evaluation.baselines import list_baselines
from agents.evaluation.labels import (
    check_metrics,
    get_agent_label,
    label_sweep_values,
    name_setting_columns,
)
from agents.evaluation.results import Results
from agents.evaluation.suites import EUASuite, Metric, Suite
from agents.evaluation.tasks import EvaluationTask, run_tasks
from edgegym.user_code import check_signature
from edgegym.validation import check_count, reject_options
from eua_gym.online.slots import SlotFunction
from eua_gym.protocols import Problem

MAX_INSTANCES = 1_000_000


def evaluate(
    agents: Mapping[str, Any] | Sequence[Any] | None = None,
    env: str = "EUA-v0",
    instances: int | Sequence[Problem] | None = None,
    *,
    metrics: Mapping[str, Metric] | None = None,
    slot_metrics: Mapping[str, SlotFunction] | None = None,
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
            with one per training seed. The default is cloud, marginal-gain and the heuristics.
        env: A registered EUA id, or "station". If the id has wrappers, or its class overrides step
            or reset, every episode is played through them.
        instances: A count, or a list of instances or traces. The default count is 1,000, or 100
            traces, or 20 station episodes.
        metrics: Further functions (instance, allocation) -> float, by column name. In an online
            env they get the Trace and each user's last server; slot_metrics sees every slot. For
            the station env they are (env, steps) -> float.
        slot_metrics: For an online env, functions (instance, allocation, previous) of one slot, by
            column name. A column is the sum over the slots, and over an array's servers.
        sweep: The values to try for each of some env options.
        seed: Selects the test suite.
        jobs: joblib's n_jobs; -1 uses all cores.
        resume_dir: A directory for finished chunks, from which an interrupted call continues.
        progress: Whether to show a progress bar.
        env_options: Options of the env, such as generator and objective. The column "reward" is
            the sum of the env's step rewards.
    """
    _check_metric_options(env, metrics, slot_metrics)
    labeled_agents = None if agents is None else _label_agents(agents)
    sweep = {name: list(values) for name, values in (sweep or {}).items()}
    if duplicates := sorted(sweep.keys() & env_options.keys()):
        raise ValueError(f"{duplicates[0]} is both swept and set")
    labels = [label_sweep_values(name, values) for name, values in sweep.items()]
    problems = None
    if instances is not None and not isinstance(instances, Number):
        problems = list(instances)  # type: ignore[arg-type]
    tasks: list[EvaluationTask] = []
    settings = zip(itertools.product(*sweep.values()), itertools.product(*labels), strict=True)
    for values, value_labels in settings:
        options = env_options | dict(zip(sweep, values, strict=True))
        suite = _make_suite(env, options, seed, problems, metrics, slot_metrics)
        result_columns = suite.get_result_columns()
        setting_columns = name_setting_columns(sweep, result_columns)
        check_metrics(metrics or {}, {*result_columns, *setting_columns})
        check_metrics(slot_metrics or {}, {*result_columns, *setting_columns, *(metrics or {})})
        setting = dict(zip(setting_columns, value_labels, strict=True))
        size = _get_size(suite, instances if problems is None else None)
        labeled_agents = labeled_agents or _label_agents(list_baselines(suite))
        tasks += _iterate_tasks(labeled_agents, suite, size, setting)
    return run_tasks(tasks, jobs, Path(resume_dir) if resume_dir else None, progress)


def _check_metric_options(
    env: str, metrics: Mapping[str, Metric] | None, slot_metrics: Mapping[str, SlotFunction] | None
) -> None:
    """Raise ValueError unless both are dicts, and each of metrics takes two arguments."""
    for option, functions in {"metrics": metrics, "slot_metrics": slot_metrics}.items():
        if functions and not isinstance(functions, Mapping):
            raise ValueError(
                f'{option} must be a dict from column names to functions, such as {{"energy": '
                f"function}}, got {functions!r:.80}"
            )
    parameters = ("instance", "allocation")
    hint = "; pass a function of (instance, allocation, previous) in slot_metrics of an online env"
    if env in STATION_IDS:
        parameters = ("env", "steps")
        hint = ""
    for name, function in (metrics or {}).items():
        check_signature(f"metrics[{name!r}]", function, parameters, hint)


def _label_agents(agents: Mapping[str, object] | Sequence[object]) -> dict[str, object]:
    if isinstance(agents, str | os.PathLike):
        agents = [agents]
    if isinstance(agents, Mapping):
        labeled = dict(agents)
    else:
        labeled = {get_agent_label(agent): agent for agent in agents}
    if not labeled or len(labeled) < len(agents) or any(entry == [] for entry in labeled.values()):
        raise ValueError("give at least one agent, and no two with one label; a dict sets labels")
    return labeled


def _make_suite(
    env: str,
    options: Mapping[str, object],
    seed: int,
    problems: Sequence[Problem] | None,
    metrics: Mapping[str, Metric] | None,
    slot_metrics: Mapping[str, SlotFunction] | None,
) -> Suite:
    if env not in STATION_IDS:
        return EUASuite(env, options, seed, problems, metrics, slot_metrics)

    from agents.evaluation.station_suite import StationSuite

    unsupported = {"a list of instances": problems, "slot_metrics": slot_metrics}
    reject_options("with the station env", **unsupported)
    return StationSuite(options, seed, metrics)


def _get_size(suite: Suite, count: object) -> int:
    if count is not None:
        check_count("instances", count, 1, MAX_INSTANCES)
    if suite.fixed_size is None:
        return suite.default_size if count is None else int(count)  # type: ignore[call-overload]
    check_count("the number of instances", suite.fixed_size, 1, MAX_INSTANCES)
    if count not in (None, 1):
        warnings.warn(f"instances is {count}, but the options fix one instance", stacklevel=3)
    return suite.fixed_size


def _iterate_tasks(
    labeled_agents: Mapping[str, object], suite: Suite, size: int, setting: dict[str, Any]
) -> Iterator[EvaluationTask]:
    for label, entry in labeled_agents.items():
        has_seeds = isinstance(entry, list)
        for index, run in enumerate(entry if isinstance(entry, list) else [entry]):
            source, options = run if isinstance(run, tuple) else (run, {})
            training_seed = index if has_seeds else None
            yield EvaluationTask(label, source, suite, size, setting, options, training_seed)
