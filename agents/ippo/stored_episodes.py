"""Converts running station episodes to and from the tensors that a checkpoint stores.

The names and the order of the columns are part of the checkpoint format.
"""

import torch

from agents.training.checkpoints import Tensors
from station_gym.state import StationState

# Each stored tensor that has a last axis of columns, and the state's field in each column.
PACKED_FIELDS = {
    "client_integers": (
        "clients",
        "next_clients",
        "next_changes",
        "laxities",
        "rounds_left",
        "last_stations",
        "nearest_stations",
        "waypoint_counters",
    ),
    "client_floats": ("bandwidths", "nearest_energies", "x", "y", "waypoint_x", "waypoint_y"),
    "logs": (
        "log_clients",
        "log_channels",
        "log_load",
        "log_energy",
        "log_energy_bound",
        "log_reallocations",
        "log_reallocation_cost",
        "log_departed_weight",
        "log_deadline_misses",
        "log_reward",
    ),
}
PLAIN_FIELDS = ("observations", "masks", "clients")
STORED_NAMES = (*PACKED_FIELDS, *PLAIN_FIELDS)


def pack_episodes(state: StationState) -> Tensors:
    """Return a tensor for each of STORED_NAMES. The leading axis is the env."""
    tensors = {
        name: torch.stack([getattr(state, field) for field in fields], dim=-1)
        for name, fields in PACKED_FIELDS.items()
    }
    return tensors | {name: getattr(state, name) for name in PLAIN_FIELDS}


def unpack_episodes(tensors: Tensors, state: StationState) -> None:
    """Copy the result of pack_episodes into a state of tensors."""
    values_by_field = {name: tensors[name] for name in PLAIN_FIELDS}
    for name, fields in PACKED_FIELDS.items():
        values_by_field.update(zip(fields, tensors[name].unbind(dim=-1), strict=True))
    for field, values in values_by_field.items():
        # The log in a checkpoint of format 1 can have fewer rounds than the state's.
        getattr(state, field)[:, : values.shape[1]] = values
