"""Writes the arrays of observation="servers".

A row of the table is x, y, radius, the R residual capacities and the active flag.
"""

import numpy as np

from edgegym.jit import inline
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET


@inline
def reset_server_table(table: np.ndarray, servers: np.ndarray, capacities: np.ndarray) -> None:
    """Fill table (m, 4 + R) with the idle servers (m, 3), of capacities (m, R)."""
    n_resources = capacities.shape[1]
    for server in range(len(table)):
        for column in range(CAPACITY_OFFSET):
            table[server, column] = servers[server, column]
        for k in range(n_resources):
            table[server, CAPACITY_OFFSET + k] = capacities[server, k]
        table[server, CAPACITY_OFFSET + n_resources] = 0


@inline
def update_server_row(
    row: np.ndarray, capacity: np.ndarray, load: np.ndarray, is_active: bool
) -> None:
    """Write the changing columns of row (4 + R,), from capacity and load (R,)."""
    for k in range(len(capacity)):
        row[CAPACITY_OFFSET + k] = max(capacity[k] - max(load[k], 0.0), 0.0)
    row[CAPACITY_OFFSET + len(capacity)] = is_active


@inline
def write_user_row(row: np.ndarray, position: np.ndarray, demand: np.ndarray) -> None:
    """Write position (2,) and demand (R,) to the start of row."""
    row[0] = position[0]
    row[1] = position[1]
    for k in range(len(demand)):
        row[DEMAND_OFFSET + k] = demand[k]
