"""The batched simulator behind every station env."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgegym.backends import Backend, Device, create_backend
from edgegym.structs import Array, allocate_struct, get_array_layouts
from edgegym.validation import check_count
from station_gym.config import MAX_PAIRS, Config
from station_gym.kernels import step_envs
from station_gym.observation import get_observation_size
from station_gym.state import (
    NO_CLIENT,
    RoundLog,
    StationData,
    StationSettings,
    StationState,
    get_round_log,
)
from station_gym.traces import Trace, sample_trace

MAX_RECORDS = 20_000_000  # rounds plus clients, over all envs
MIN_SPARSE_COPY_BYTES = 2**18  # Below this, a plain copy is faster than indexing.
SLOT_STATE_SIZE = 7  # a slot's columns in the global state
# The fields of StationData that have a row per trace.
TRACE_FIELDS = tuple(
    name for name, layout in get_array_layouts(StationData).items() if layout.axes[0] == "envs"
)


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

    def __init__(self, config: Config, num_envs: int, device: Device | None = None) -> None:
        pair_count = config.n_clients * config.n_stations
        max_envs = min(MAX_PAIRS // pair_count, MAX_RECORDS // config.get_max_record_count())
        check_count("num_envs", num_envs, 1, max_envs)
        self.config = config
        self.num_envs = num_envs
        self.backend = create_backend(device)
        self.settings = _create_settings(config)
        self.round_index = -1

        laxities = config.get_laxity_choices().astype(np.int64)
        periods = np.unique(laxities.clip(max=config.forecast_rounds))
        self._sizes = {
            "envs": num_envs,
            "slots": config.n_clients,
            "stations": config.n_stations,
            "actions": config.n_stations + 1,
            "queue_bounds": config.n_stations + 2,
            "observation_size": get_observation_size(config.n_stations),
            "clients": config.get_max_client_count(),
            "rounds": config.get_max_rounds() + 1,
            "tree_nodes": 4 * config.n_clients if self.settings.can_share_channels else 1,
            "horizon": config.forecast_rounds,
            "period_bounds": config.forecast_rounds + 1,
            "periods": len(periods),
            "phases": int(periods.sum()),
        }
        self.data = self.allocate_data(num_envs, self.backend)
        from_numpy = self.backend.from_numpy
        self.data.capacities[:] = from_numpy(config.get_capacities())
        self.data.area[:] = from_numpy(np.array(config.get_area()))
        self.data.periods[:] = from_numpy(periods)
        self.data.profile_offsets[from_numpy(periods)] = from_numpy(periods.cumsum() - periods)
        self.state = allocate_struct(StationState, self._sizes, self.backend)
        self._slot_indices = from_numpy(np.arange(config.n_clients))
        self._bound_kernel: Callable[[], object] | None = None

    def allocate_data(self, trace_count: int, backend: Backend) -> StationData:
        return allocate_struct(StationData, self._sizes | {"envs": trace_count}, backend)

    def reset(self, rngs: Sequence[np.random.Generator]) -> None:
        """Start a new episode in every env, from its random generator."""
        traces = [sample_trace(self.config, rng) for rng in rngs]
        if self.backend.device is None:
            write_traces(self.data, traces)
        else:
            host_data = self.allocate_data(self.num_envs, Backend())
            write_traces(host_data, traces)
            for name in TRACE_FIELDS:
                getattr(self.data, name)[:] = self.backend.from_numpy(getattr(host_data, name))
        self.start_episodes(traces)

    def start_episodes(self, traces: list[Trace]) -> None:
        """Start a new episode in every env. data must already hold traces, one per env."""
        self.traces = traces
        state = self.state
        for totals in get_round_log(state):
            totals[:] = 0
        state.rewards[:] = 0
        state.round_index[:] = -1
        state.clients[:] = NO_CLIENT
        state.next_clients[:] = self._slot_indices
        state.next_changes[:] = 0
        self.round_index = -1
        self.last_round = int(max(trace.last_round for trace in traces))
        self.step()

    def launch_step(self) -> None:
        """Run the kernel on state.actions, without advancing the host's round_index."""
        if self._bound_kernel is None:
            self._bound_kernel = self.backend.bind_kernel(
                step_envs, self.num_envs, self.data, self.state, self.settings
            )
        self._bound_kernel()

    def step(self) -> None:
        """Play one round with state.actions, which is overwritten."""
        self.round_index += 1
        self.launch_step()

    def copy_time_step(self) -> TimeStep:
        state = self.state
        copy_array = self.backend.copy_array
        return TimeStep(
            observations=copy_array(state.observations),
            masks=copy_array(state.masks),
            clients=copy_array(state.clients),
            rewards=copy_array(state.rewards),
            departed=copy_array(state.departed),
            last_observations=self._copy_departed_rows(state.last_observations),
            last_masks=copy_array(state.last_masks),
        )

    def _copy_departed_rows(self, array: Array) -> Array:
        """Copy array (num_envs, n_clients, size), which is zero except where a client departed."""
        if self.backend.device is not None or array.nbytes < MIN_SPARSE_COPY_BYTES:
            return self.backend.copy_array(array)
        result = np.zeros(array.shape, array.dtype)
        rows = self.state.departed.ravel().nonzero()[0]
        row_size = array.shape[-1]
        result.reshape(-1, row_size)[rows] = array.reshape(-1, row_size)[rows]
        return result

    def require_reset(self) -> None:
        if self.round_index < 0:
            raise RuntimeError("there is no episode yet: call reset() first")

    def get_log(self, env_index: int) -> RoundLog:
        """Return one env's (n_rounds,) NumPy totals of the rounds played."""
        self.require_reset()
        round_count = min(self.round_index, self.traces[env_index].last_round)
        return RoundLog._make(
            self.backend.to_numpy(totals[env_index, :round_count])
            for totals in get_round_log(self.state)
        )

    def get_global_state(self) -> np.ndarray:
        """Return (num_envs, 7 n_clients + 2m + 1) rows, as StationEnv.state describes them."""
        self.require_reset()
        state = self.state
        to_numpy = self.backend.to_numpy
        is_present = to_numpy(state.clients) != NO_CLIENT
        slot_columns = [
            is_present,
            to_numpy(state.laxities),
            to_numpy(state.rounds_left),
            to_numpy(state.bandwidths),
            to_numpy(state.x),
            to_numpy(state.y),
            to_numpy(state.last_stations),
        ]
        slots = np.stack(slot_columns, axis=-1) * is_present[..., None]
        parts = (slots, to_numpy(self.data.stations), to_numpy(state.round_index))
        return np.hstack([part.reshape(self.num_envs, -1) for part in parts]).astype(np.float32)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_bound_kernel": None}


def _create_settings(config: Config) -> StationSettings:
    max_capacity = float(config.get_capacities().max())
    # The margin exceeds the tolerance of first fit.
    can_share_channels = 2 * config.get_bandwidth_choices().min() <= 1.001 * max_capacity
    return StationSettings(
        base_reward=float(config.base_reward),
        reallocation_cost=float(config.reallocation_cost),
        channel_cost=float(config.channel_cost),
        energy_cost=float(config.energy_cost),
        path_loss=float(config.path_loss),
        idle_cost=float(config.idle_cost),
        idle_threshold=float(config.idle_threshold),
        congestion=float(config.congestion),
        speed=float(config.speed),
        max_capacity=max_capacity,
        is_congestion_priced=int(config.reward == "congestion"),
        can_share_channels=int(can_share_channels),
    )


def write_traces(data: StationData, traces: Sequence[Trace]) -> None:
    """Write each trace to its row of data, which has NumPy arrays."""
    for env, trace in enumerate(traces):
        _write_trace(data, env, trace)


def _write_trace(data: StationData, env: int, trace: Trace) -> None:
    clients = trace.clients
    count = len(clients)
    data.stations[env] = trace.stations
    data.keys[env] = trace.key
    data.last_rounds[env] = trace.last_round
    data.arrivals[env, :count] = clients["arrival"]
    data.departures[env, :count] = clients["departure"]
    data.successors[env, :count] = clients["successor"]
    data.laxities[env, :count] = clients["laxity"]
    data.bandwidths[env, :count] = clients["bandwidth"]
    data.initial_x[env, :count] = clients["x"]
    data.initial_y[env, :count] = clients["y"]
