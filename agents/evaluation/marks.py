"""Which results of a table are the best, and which are significant."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

BOUND_NOTE = "a bound, not a policy"  # An agent with this note is never the best.
MASK_NOTE = "ignores the action mask"  # Nor is one with this note, where it takes illegal actions.
SIGNIFICANCE_LEVEL = 0.05
TIE_TOLERANCE = 1e-12  # Relative. Means that differ only by rounding are tied.

# A direction is 1 if a higher value is better, and -1 if a lower one is.
_DIRECTIONS = {"higher": 1, "lower": -1}
_HIGHER_IS_BETTER = ("reward", "allocated", "utilization", "mean_reward")
_LOWER_IS_BETTER = (
    "servers_used",
    "rejected_arrivals",
    "migrations_per_user",
    "mean_distance",
    "alpha",
    "beta",
    "gamma",
    "alpha_total",
    "beta_total",
    "gamma_total",
    "deadline_misses",
    "seconds",
)
# These describe only the users that are served, or the time to serve them.
_SERVED_USER_METRICS = (
    "servers_used",
    "utilization",
    "migrations_per_user",
    "mean_distance",
    "seconds",
)


class Mark(NamedTuple):
    is_best: bool
    is_significant: bool


def resolve_directions(metrics: Sequence[str], better: Mapping[str, str | None]) -> dict[str, int]:
    """Return the direction of each metric that has one. better overrides the built-in ones."""
    if not isinstance(better, Mapping):
        raise ValueError(f'better must be a dict such as {{"energy": "lower"}}, got {better!r}')
    for metric, direction_name in better.items():
        if metric not in metrics:
            raise ValueError(f"better's keys must be among {', '.join(metrics)}, got {metric!r}")
        if direction_name not in (*_DIRECTIONS, None):
            raise ValueError(
                f"better[{metric!r}] must be 'higher', 'lower' or None, got {direction_name!r}"
            )
    defaults = dict.fromkeys(_HIGHER_IS_BETTER, "higher") | dict.fromkeys(_LOWER_IS_BETTER, "lower")
    direction_names = {**defaults, **better}
    return {
        metric: _DIRECTIONS[name] for metric, name in direction_names.items() if name is not None
    }


def _find_rows_with_note(summary: pd.DataFrame, notes: Mapping[str, str], note: str) -> np.ndarray:
    agents = summary.index.get_level_values("agent")
    return np.array([note in notes.get(agent, "") for agent in agents], bool)


def find_mask_violations(summary: pd.DataFrame, notes: Mapping[str, str]) -> np.ndarray:
    """Return (n_rows,) whether a row of Results.summary comes from ignoring the action mask."""
    has_note = _find_rows_with_note(summary, notes, MASK_NOTE)
    if "illegal_actions" not in summary:
        return has_note
    # In a sweep, an agent's note may apply to only some settings.
    return has_note & (summary["illegal_actions"].to_numpy() > 0)


def find_excluded_rows(
    summary: pd.DataFrame, metric: str, notes: Mapping[str, str], references: Collection[str]
) -> np.ndarray:
    """Return (n_rows,) whether a row of Results.summary does not compete for the marks of metric.

    Args:
        summary: The means, indexed by the settings and then by agent.
        metric: A column of summary.
        notes: Results.notes.
        references: Further agents that never compete.
    """
    is_excluded = summary.index.get_level_values("agent").isin(references)
    is_excluded |= _find_rows_with_note(summary, notes, BOUND_NOTE)
    is_excluded |= find_mask_violations(summary, notes)
    if metric in _SERVED_USER_METRICS and "allocated" in summary:
        is_excluded |= summary["allocated"].to_numpy() == 0
    return is_excluded


def compute_marks(
    means: pd.Series,
    tests: pd.DataFrame,
    direction: int,
    against: str | None,
    is_excluded: np.ndarray,
) -> list[Mark]:
    """Return a Mark for each of means. A setting with under two competing agents has no best.

    Args:
        means: (n_rows,) one metric, indexed by the settings and then by agent.
        tests: Results.compare of that metric, over all pairs.
        direction: 1 if a higher mean is better, and -1 if a lower one is.
        against: The baseline of the significance marks, or None for the best against all others.
        is_excluded: (n_rows,) whether a row does not compete.
    """
    keys = means.index.to_frame(index=False)
    settings = list(keys.columns.drop("agent"))
    # Numbering the settings of both frames together also matches a setting that is NaN.
    setting_ids = np.zeros(len(keys) + len(tests), int)
    if settings:
        all_settings = pd.concat([keys[settings].astype(object), tests[settings].astype(object)])
        setting_ids = all_settings.groupby(settings, sort=False, dropna=False).ngroup().to_numpy()
    row_setting_ids = setting_ids[: len(keys)]
    wins = _list_significant_wins(tests, setting_ids[len(keys) :], direction)

    agents = keys["agent"].to_numpy()
    scores = direction * means.to_numpy(float)
    is_competing = ~np.isnan(scores) & ~is_excluded
    marks = []
    for row, (setting_id, agent) in enumerate(zip(row_setting_ids, agents, strict=True)):
        is_other = (row_setting_ids == setting_id) & (agents != agent)
        is_rival = is_other & is_competing
        leads = scores[row] - scores
        tolerance = TIE_TOLERANCE * abs(scores[row])
        is_best = is_competing[row] and is_rival.any() and leads[is_rival].min() >= -tolerance
        is_baseline = is_rival if against is None else is_other & (agents == against)
        has_wins = all((setting_id, agent, baseline) in wins for baseline in agents[is_baseline])
        has_lead = is_baseline.any() and leads[is_baseline].min() > tolerance
        is_significant = is_competing[row] and has_lead and has_wins
        marks.append(Mark(bool(is_best), bool(is_significant)))
    return marks


def _list_significant_wins(
    tests: pd.DataFrame, setting_ids: np.ndarray, direction: int
) -> set[tuple[int, str, str]]:
    """Return the setting, the better agent and the worse one of each significant test."""
    wins = set()
    for setting_id, (_, test) in zip(setting_ids, tests.iterrows(), strict=True):
        if not test["p_bonferroni"] < SIGNIFICANCE_LEVEL:
            continue
        if direction * test["difference"] > 0:
            wins.add((setting_id, test["agent"], test["baseline"]))
        else:
            wins.add((setting_id, test["baseline"], test["agent"]))
    return wins
