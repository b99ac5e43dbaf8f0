"""The names of agents, swept values and columns in an evaluation's results. None is used twice."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from numbers import Number

from agents.evaluation.results import list_reserved_columns


def get_value_label(value: object) -> Number | str:
    """Return a number or a string as it is, and for anything else a name without an address."""
    if isinstance(value, Number | str):
        return value
    if hasattr(value, "__name__"):
        return value.__name__
    text = str(value)
    if " at 0x" not in text:
        return text
    function = getattr(value, "func", None)  # Of a functools.partial.
    return getattr(function, "__name__", type(value).__name__)


def _is_same_value(value: object, other: object) -> bool:
    """Problems are not hashable, and may differ in attributes that == does not compare."""
    try:
        return value is other or (hash(value) == hash(other) and value == other)
    except TypeError:
        return isinstance(value, list) and repr(value) == repr(other) and "..." not in repr(value)


def label_sweep_values(name: str, values: Sequence[object]) -> list[Number | str]:
    """Return a label for each value of a swept option. Those with one name are numbered."""
    if len(values) == 0 or any(_is_same_value(*pair) for pair in combinations(values, 2)):
        raise ValueError(f"the sweep of {name} needs at least one value, and none twice")
    labels = list(map(get_value_label, values))
    counts = Counter(map(str, labels))
    return [
        label if counts[str(label)] == 1 else f"{label} #{position}"
        for position, label in enumerate(labels, 1)
    ]


def get_agent_label(agent: object) -> str:
    if isinstance(agent, list):
        return get_agent_label(agent[0]) if agent else ""
    if isinstance(agent, tuple):
        source, options = agent
        assignments = [f"{name}={get_value_label(value)}" for name, value in options.items()]
        return ",".join([get_agent_label(source), *assignments])
    if isinstance(agent, str | os.PathLike):
        return os.fspath(agent)
    return getattr(agent, "__name__", type(agent).__name__)


def name_setting_columns(names: Collection[str], result_columns: set[str]) -> list[str]:
    """Return the column of each swept option: its name, with "env_" before one that is in use."""
    used = result_columns | list_reserved_columns(result_columns)
    return [f"env_{name}" if name in used else name for name in names]


def check_metrics(metrics: Mapping[str, object], other_columns: set[str]) -> None:
    """Raise ValueError unless each metric is a function, and its columns are new."""
    for name, function in metrics.items():
        if not isinstance(name, str) or not callable(function):
            raise ValueError(f"metrics[{name!r}] must be a function, with a string as its name")
        others = other_columns | (metrics.keys() - {name})
        derived = list_reserved_columns([name]) - list_reserved_columns([])
        if name in others | list_reserved_columns(others) or derived & others:
            raise ValueError(
                f"metrics[{name!r}] needs a name of its own: it would overwrite a swept option "
                "or another column of the results"
            )
