"""Minimizes the rent with OR-Tools CP-SAT, for benchmarks.rents, in an environment of its own.

Usage: python cp_sat.py PROBLEM.npz SECONDS
"""

import sys
from collections import defaultdict

import numpy as np
from ortools.sat.python import cp_model

WORKER_COUNT = 8  # CP-SAT includes its neighborhood searches and LP variants from this count on.


def minimize_rent(problem: dict[str, np.ndarray], seconds: float) -> float:
    """Return the least rent found for as many users as problem["start"] serves. Data is integer."""
    model = cp_model.CpModel()
    start = problem["start"]
    is_active = [model.new_bool_var("") for _ in problem["rents"]]
    choices_by_user = defaultdict(list)
    choices_by_server = defaultdict(list)
    for user, server in problem["pairs"].tolist():
        choice = model.new_bool_var("")
        model.add_implication(choice, is_active[server])
        model.add_hint(choice, int(start[user] == server))
        choices_by_user[user].append(choice)
        choices_by_server[server].append((user, choice))
    for choices in choices_by_user.values():
        model.add_at_most_one(choices)
    served_count = int((start >= 0).sum())
    model.add(sum(map(sum, choices_by_user.values())) >= served_count)
    if served_count == len(choices_by_user):
        for choices in choices_by_user.values():
            model.add_bool_or(choices)

    for server, variable in enumerate(is_active):
        model.add_hint(variable, int((start == server).any()))
        for demands, capacity in zip(
            problem["demands"].T, problem["capacities"][server], strict=True
        ):
            load = sum(int(demands[user]) * choice for user, choice in choices_by_server[server])
            model.add(load <= int(capacity) * variable)
    model.minimize(cp_model.LinearExpr.weighted_sum(is_active, problem["rents"].tolist()))

    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = WORKER_COUNT
    if solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return solver.objective_value
    return float(problem["rents"][np.unique(start[start >= 0])].sum())


if __name__ == "__main__":
    print(minimize_rent(dict(np.load(sys.argv[1])), float(sys.argv[2])))
