"""The batched simulator behind every station env."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgegym.backends import Backend, create_backend
from edgegym.structs import Array, allocate_struct
from edgegym.validation import check_count
from station_gym import state as columns
from station_gym.config import MAX_PAIRS, Config
from station_gym.kernels import step_envs
from station_gym.observation import N_FIELDS
from station_gym.state import StationData, StationSettings, StationState
from station_gym.traces import Trace, sample_trace

MAX_RECORDS = 20_000_000


class TimeStep(NamedTuple):
    """New arrays over (num_envs, n_clients). An empty slot observes zeros and can only idle.

    Args:
        observations: (num_envs, n_clients, 16 + 2m) float32; Field names the columns.
        masks: (num_envs, n_clients, m + 1) int8.
        clients: The id of the client in each slot, or -1.
        rewards: The reward of the client that was in the slot.
        departed: Whether that client has left.
        last_observations: Its last observation if it has left, else zeros.
        last_masks: Its last mask if it has left, else zeros.
    """

    observations: Array
    masks: Array
    clients: Array
    rewards: Array
    departed: Array
    last_observations: Array
    last_masks: Array


class StationSimulator:
    """Steps num_envs episodes with one kernel call. Each has its own trace and last round."""

    def __init__(self, config: Config, num_envs: int, device: Any = None) -> None:
        n_slots, m, horizon = config.n_clients, config.n_stations, config.forecast_rounds
        record_count = config.get_max_rounds() + config.get_max_client_count()
        max_envs = min(MAX_PAIRS // (n_slots * m), MAX_RECORDS // record_count)
        check_count("num_envs", num_envs, 1, max_envs)
        self.config, self.num_envs, self.backend = config, num_envs, create_backend(device)
        self.round_index = -1
        capacities = config.get_capacities()
        can_share = 2 * config.get_bandwidth_choices().min() <= capacities.max() * 1.001
        self.settings = StationSettings._make(
            [float(getattr(config, name)) for name in StationSettings._fields[:9]]
            + [float(capacities.max()), int(config.reward == "congestion"), int(can_share)]
        )
        periods = np.unique(config.get_laxity_choices().astype(np.int64).clip(max=horizon))
        sizes = {
            "envs": num_envs,
            "slots": n_slots,
            "stations": m,
            "actions": m + 1,
            "queue_bounds": m + 2,
            "observation_size": N_FIELDS + 2 * m,
            "clients": config.get_max_client_count(),
            "rounds": config.get_max_rounds() + 1,
            "tree_nodes": 4 * n_slots if can_share else 1,
            "horizon": horizon,
            "period_bounds": horizon + 1,
            "periods": len(periods),
            "phases": int(periods.sum()),
        }
        host = self._host_data = self.data = allocate_struct(StationData, sizes, Backend())
        host.capacities[:], host.area[:], host.periods[:] = capacities, config.get_area(), periods
        host.profile_offsets[periods] = periods.cumsum() - periods
        if device is not None:
            self.data = allocate_struct(StationData, sizes, self.backend)
        self.state = allocate_struct(StationState, sizes, self.backend)
        self._launch_step: Any = None

    def reset(self, rngs: Sequence[np.random.Generator]) -> None:
        """Start a new episode in every env, from its random generator."""
        self.traces: list[Trace] = [sample_trace(self.config, rng) for rng in rngs]
        host, state = self._host_data, self.state
        for env, trace in enumerate(self.traces):
            host.stations[env], host.keys[env] = trace.stations, trace.key
            host.last_rounds[env], count = trace.last_round, len(trace.clients)
            for column, name in enumerate(columns.TRACE_INTEGER_NAMES):
                host.trace_integers[env, :count, column] = trace.clients[name]
            for column, name in enumerate(columns.TRACE_FLOAT_NAMES):
                host.trace_floats[env, :count, column] = trace.clients[name]
        if self.data is not host:
            for array, host_array in zip(self.data, host, strict=True):
                array[:] = self.backend.from_numpy(host_array)
        for array in (state.client_integers, state.client_floats, state.logs, state.rewards):
            array[:] = 0
        state.round_index[:] = state.client_integers[..., columns.CLIENT_ID] = -1
        first_clients = self.backend.from_numpy(np.arange(self.config.n_clients))
        state.client_integers[..., columns.NEXT_CLIENT_ID] = first_clients
        self.round_index, self.last_round = -1, int(host.last_rounds.max())
        self.step()

    def launch_step(self) -> None:
        """Run the kernel on state.actions, without advancing the host's round_index."""
        if self._launch_step is None:
            arguments = (self.data, self.state, self.settings)
            self._launch_step = self.backend.bind_kernel(step_envs, self.num_envs, *arguments)
        self._launch_step()

    def step(self) -> None:
        """Play one round with state.actions, which is overwritten."""
        self.round_index += 1
        self.launch_step()

    def copy_time_step(self) -> TimeStep:
        state, backend = self.state, self.backend
        arrays = (state.observations, state.masks, state.clients, state.rewards, state.departed)
        last_arrays = (state.last_observations, state.last_masks)
        return TimeStep._make(map(backend.copy_array, (*arrays, *last_arrays)))

    def require_reset(self) -> None:
        if self.round_index < 0:
            raise RuntimeError("there is no episode yet: call reset() first")

    def get_log(self, env_index: int) -> np.ndarray:
        """Return the (n_rounds, len(LOG_NAMES)) log of the rounds played."""
        self.require_reset()
        round_count = min(self.round_index, self.traces[env_index].last_round)
        return self.backend.to_numpy(self.state.logs[env_index, :round_count])

    def get_global_state(self) -> np.ndarray:
        """Return (num_envs, 7 n_clients + 2m + 1) rows, as StationEnv.state describes them."""
        self.require_reset()
        integers = self.backend.to_numpy(self.state.client_integers)
        floats = self.backend.to_numpy(self.state.client_floats)
        is_present = integers[..., [columns.CLIENT_ID]] >= 0
        fields = [
            is_present,
            integers[..., [columns.LAXITY, columns.ROUNDS_LEFT]],
            floats[..., [columns.BANDWIDTH, columns.X, columns.Y]],
            integers[..., [columns.LAST_STATION]],
        ]
        slots = np.concatenate(fields, axis=-1) * is_present
        parts = (slots, self._host_data.stations, self.backend.to_numpy(self.state.round_index))
        return np.hstack([part.reshape(self.num_envs, -1) for part in parts]).astype(np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_launch_step": None}
