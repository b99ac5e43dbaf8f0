"""The options objective and utilization_weight, which the solvers share."""

import copy
from typing import ClassVar, Self

from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    UtilizationObjective,
    resolve_compiled_objective,
    resolve_objective,
)


class ObjectiveSolver:
    """Implements agents.protocols.Optimizer, apart from allocate.

    Args:
        objective: A LinearObjective; any function, if accepts_functions; "reward" for the paper's
            R; "lexicographic" for the most users, then the least rent, if accepts_lexicographic; or
            None for the env's, and outside an env the default.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
    """

    name: ClassVar[str]
    default_objective: ClassVar[str] = "reward"
    accepts_functions: ClassVar[bool] = False  # Whether it optimizes more than a CompiledObjective.
    accepts_lexicographic: ClassVar[bool] = True
    objective: Objective | None

    def __init__(self, objective: Objective | str | None, utilization_weight: float | None) -> None:
        self._objective_option = objective
        self._has_own_weight = utilization_weight is not None
        if objective is None:
            objective = self.default_objective
        if objective == "lexicographic":
            if not self.accepts_lexicographic:
                raise ValueError(f"{self.name} cannot optimize the lexicographic objective")
            self.objective = None
        elif objective == "reward":
            self.objective = resolve_compiled_objective(self.name, None, utilization_weight)
        elif isinstance(objective, str):
            kind = "a function" if self.accepts_functions else "a LinearObjective"
            names = "'reward', 'lexicographic'" if self.accepts_lexicographic else "'reward'"
            raise ValueError(f"objective must be {names} or {kind}, got {objective!r}")
        elif self.accepts_functions:
            self.objective = resolve_objective(objective, utilization_weight)
        else:
            self.objective = resolve_compiled_objective(self.name, objective, utilization_weight)

    def adapt_to_objective(self, objective: Objective, is_explicit: bool) -> Self:
        is_supported = self.accepts_functions or isinstance(objective, CompiledObjective)
        if self._has_own_weight or not is_supported:
            return self
        if self._objective_option is None:
            takes_objective = is_explicit or self.default_objective == "reward"
        else:
            is_reward = isinstance(objective, UtilizationObjective)
            takes_objective = self._objective_option == "reward" and is_reward
        if not takes_objective:
            return self
        solver = copy.copy(self)
        solver.objective = objective
        return solver

    def check_objective(self, objective: Objective) -> None:
        uses_env_objective = self._objective_option is None and not self._has_own_weight
        if uses_env_objective and not self.accepts_functions:
            resolve_compiled_objective(self.name, objective, None)
