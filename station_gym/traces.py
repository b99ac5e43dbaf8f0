"""An episode's stations and clients. They depend on the seed, and not on the actions."""

from typing import NamedTuple

import numpy as np

from station_gym.config import Config

NEVER = 2**62
CLIENT_DTYPE = np.dtype(
    [
        ("slot", "i8"),  # its row in the arrays, which a new client reuses after a departure
        ("arrival", "i8"),  # the first round in which it acts
        ("departure", "i8"),  # the first round in which it is gone
        ("successor", "i8"),  # the next client in its slot, or -1
        ("laxity", "i8"),
        ("bandwidth", "f8"),
        ("x", "f8"),
        ("y", "f8"),
    ]
)


class Trace(NamedTuple):
    stations: np.ndarray  # (n_stations, 2)
    clients: np.ndarray  # CLIENT_DTYPE records; client i is the first in slot i, for i < n_clients
    key: int  # seeds the waypoints and the packing order
    last_round: int  # the number of rounds in the episode


def sample_trace(config: Config, rng: np.random.Generator) -> Trace:
    low, high = config.get_area()
    stations = config.stations
    if stations is None:
        stations = rng.uniform(low, high, (config.n_stations, 2))
    clients = (_sample_single_wave if config.is_single_wave else _sample_replacements)(config, rng)
    last_round = config.max_cycles
    if config.is_single_wave:
        is_extended = config.is_extensible and clients["arrival"].max() >= last_round
        last_round = 2 * config.n_clients if is_extended else min(last_round, 2 * config.n_clients)
    clients["x"], clients["y"] = rng.uniform(low, high, (len(clients), 2)).T
    if config.clients is None:
        clients["laxity"] = rng.choice(config.get_laxity_choices(), len(clients))
        clients["bandwidth"] = rng.choice(config.get_bandwidth_choices(), len(clients))
    else:
        clients["laxity"], clients["bandwidth"] = config.clients[clients["slot"], 2:].T
        first = clients[: config.n_clients]
        first["x"], first["y"] = config.clients[:, :2].T
    return Trace(stations, clients, int(rng.integers(2**62)), last_round)


def _create_first_clients(count: int) -> np.ndarray:
    clients = np.zeros(count, CLIENT_DTYPE)
    clients["slot"], clients["departure"], clients["successor"] = np.arange(count), NEVER, -1
    return clients


def _sample_replacements(config: Config, rng: np.random.Generator) -> np.ndarray:
    """All clients start in round 0, and a client that leaves is replaced in the next round."""
    n_slots = config.n_clients
    trial_count = n_slots * (config.max_cycles - 1)
    count = min(
        rng.binomial(trial_count, config.departure_rate), config.get_max_client_count() - n_slots
    )
    rounds, slots = np.divmod(np.sort(rng.choice(trial_count, count, replace=False)), n_slots)
    clients = _create_first_clients(n_slots + count)
    clients["slot"][n_slots:], clients["arrival"][n_slots:] = slots, rounds + 1
    by_slot = clients["slot"].argsort(kind="stable")
    has_successor = np.diff(clients["slot"][by_slot]) == 0
    earlier, later = by_slot[:-1][has_successor], by_slot[1:][has_successor]
    clients["successor"][earlier], clients["departure"][earlier] = later, clients["arrival"][later]
    return clients


def _sample_single_wave(config: Config, rng: np.random.Generator) -> np.ndarray:
    """Halper et al.: n clients over 2n rounds, each staying until a uniformly sampled round."""
    n = config.n_clients
    if config.scenario == "uniform":
        arrivals = np.sort(rng.integers(2 * n, size=n))
    elif config.scenario == "batched":
        arrivals = np.array([0, max(n // 2 - 1, 0), n - 1])[np.arange(n) * 3 // n]
    else:
        arrivals = rng.poisson(config.arrival_gap, n).cumsum().clip(max=2 * n - 1)
    clients = _create_first_clients(n)
    clients["arrival"] = arrivals - arrivals[0]  # An episode cannot start empty.
    clients["departure"] = rng.integers(arrivals, 2 * n) + 1 - arrivals[0]
    return clients
