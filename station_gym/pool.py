"""A pool of traces on a simulator's device, from which a reset picks without waiting for it."""

from functools import partial

import numpy as np

from edgegym.backends import Backend
from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.pools import POOL_STREAM, check_pool_size, sample_pool
from edgegym.rng import random_int
from edgegym.structs import Array
from edgegym.validation import check_count
from station_gym.simulator import MAX_RECORDS, TRACE_FIELDS, StationSimulator, write_traces
from station_gym.traces import Trace, sample_trace

SEED_RANGE = 2**62  # A seed plus an env's index then fits an int64.


@jit_without_allocation
def pick_rows(
    first: int, end: int, seed: int, episode: int, pool_size: int, rows: np.ndarray
) -> None:
    """Write a random index into the pool to rows (num_envs,), for env i from the seed seed + i."""
    for env in range(first + get_thread_index(), end, get_thread_count()):
        rows[env] = random_int(POOL_STREAM, seed + env, episode, pool_size)


class TracePool:
    """Holds size traces, which depend on seed. An episode plays its env's copy of one."""

    def __init__(self, simulator: StationSimulator, size: int, seed: int) -> None:
        config = simulator.config
        record_count = config.get_max_client_count() + config.n_stations
        check_pool_size(size, MAX_RECORDS // record_count)
        self.simulator = simulator
        self.size = int(size)
        self.seed = seed
        self.sampled_count = 0
        self.traces: dict[int, Trace] = {}  # by row of data
        self.data = simulator.allocate_data(size, simulator.backend)
        self.refresh_traces(size)

    def refresh_traces(self, count: int) -> None:
        """Replace the count oldest traces with new samples."""
        check_count("count", count, 1, self.size)
        simulator = self.simulator
        sample_indices = range(self.sampled_count, self.sampled_count + count)
        traces = sample_pool(partial(sample_trace, simulator.config), self.seed, sample_indices)
        host_data = simulator.allocate_data(count, Backend())
        write_traces(host_data, traces)
        rows = [index % self.size for index in sample_indices]
        for name in TRACE_FIELDS:
            getattr(self.data, name)[rows] = simulator.backend.from_numpy(getattr(host_data, name))
        self.traces.update(zip(rows, traces, strict=True))
        self.sampled_count += count

    def _pick_rows(self, backend: Backend, seed: int, episode: int) -> Array:
        """Return each env's row of the pool, as a (num_envs,) array of backend."""
        num_envs = self.simulator.num_envs
        rows = backend.allocate_zeros((num_envs,), np.int64)
        backend.bind_kernel(pick_rows, num_envs, seed % SEED_RANGE, episode, self.size, rows)()
        return rows

    def start_episodes(self, seed: int, episode: int) -> None:
        """Reset every env to the trace that it picks for episode, the resets since seed was set."""
        simulator = self.simulator
        rows = self._pick_rows(simulator.backend, seed, episode)
        for name in TRACE_FIELDS:
            getattr(simulator.data, name)[:] = getattr(self.data, name)[rows]
        host_rows = self._pick_rows(Backend(), seed, episode)  # Reading rows would synchronize.
        simulator.start_episodes([self.traces[row] for row in host_rows.tolist()])
