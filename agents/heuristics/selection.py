"""Applies a row of the heuristics' table inside a kernel."""

from typing import NamedTuple

import numpy as np

from agents.heuristics.choice import Choice
from agents.heuristics.switch import create_switch
from agents.heuristics.table import HEURISTICS
from edgegym.jit import inline
from eua_gym.core import rules

_SCORING_FUNCTIONS = list(dict.fromkeys(row.score_options for row in HEURISTICS.values()))
_score_options = create_switch(_SCORING_FUNCTIONS)


class Rule(NamedTuple):
    """A Heuristic as a kernel argument."""

    function_index: int
    prefers_active: bool
    reads_noise: bool
    reads_moments: bool


def create_rule(name: str) -> Rule:
    row = HEURISTICS[name]
    index = _SCORING_FUNCTIONS.index(row.score_options)
    return Rule(index, row.prefers_active, row.reads_noise, row.reads_moments)


@inline
def select_server(rule: Rule, choice: Choice, scores: np.ndarray) -> int:
    """Return the best of choice.options. scores (option_count or more,) is scratch.

    A tie goes to the nearest server if the problem has time, and then to the first option.
    """
    best = 0
    if choice.option_count > 1:
        _score_options(rule.function_index, choice, scores)
    for option in range(1, choice.option_count):
        server = choice.options[option]
        best_server = choice.options[best]
        is_active = choice.user_counts[server] > 0
        if rule.prefers_active and is_active != (choice.user_counts[best_server] > 0):
            is_better = is_active
        elif choice.has_time and scores[option] == scores[best]:
            distance = rules.compute_squared_distance(choice.servers, server, choice.x, choice.y)
            is_better = distance < rules.compute_squared_distance(
                choice.servers, best_server, choice.x, choice.y
            )
        else:
            is_better = scores[option] > scores[best]
        if is_better:
            best = option
    return choice.options[best]
