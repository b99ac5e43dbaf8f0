"""The infos with which a vector env reports an episode's last step, if it resets in that step."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from edgegym.structs import Array
from eua_gym.simulator import Observation


class FinalObservations:
    """Stands for Gymnasium's array of observations, where the host does not know which have ended.

    Attributes:
        arrays: The (num_envs, ...) observations of all envs before the reset.
    """

    def __init__(self, arrays: Observation) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays["action_mask"])

    def __getitem__(self, selection: SupportsIndex | Array) -> Observation | list[Observation]:
        """Return one env's observation, or a list for a slice, a mask or an array of indices."""
        if isinstance(selection, slice):
            return [self.get_observation(index) for index in range(len(self))[selection]]
        values = selection.tolist() if hasattr(selection, "tolist") else selection
        if isinstance(values, list):
            return list(map(self.get_observation, np.arange(len(self))[values].tolist()))
        return self.get_observation(operator.index(values))

    def get_observation(self, env_index: int) -> Observation:
        return {key: array[env_index] for key, array in self.arrays.items()}


def pack_final_step(
    observations: Observation,
    infos: dict[str, Any],
    has_ended: Array,
    ended_indices: Sequence[int] | None,
) -> dict[str, Any]:
    """Return final_obs, final_info and their masks, in Gymnasium's format.

    has_ended is (num_envs,) bools. ended_indices lists the same envs, if the host knows them.
    """
    all_rows = FinalObservations(observations)
    final_info = infos | {key: has_ended for key in infos if key.startswith("_")}
    if ended_indices is None:
        masks = {"_final_obs": has_ended, "_final_info": has_ended}
        return {"final_obs": all_rows, "final_info": final_info} | masks
    rows = np.full(len(all_rows), None, object)
    mask = np.zeros(len(all_rows), bool)
    for index in ended_indices:
        rows[index] = all_rows.get_observation(index)
        mask[index] = True
    masks = {"_final_obs": mask, "_final_info": mask.copy()}
    return {"final_obs": rows, "final_info": final_info} | masks
