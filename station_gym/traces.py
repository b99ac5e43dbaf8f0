"""An episode's stations and clients. They depend on the seed, and not on the actions."""

from typing import NamedTuple

import numpy as np

from station_gym.config import BANDWIDTH_COLUMN, LAXITY_COLUMN, Config
from station_gym.state import NO_CLIENT

NEVER = 2**62
CLIENT_DTYPE = np.dtype(
    [
        ("slot", "i8"),  # its row in the arrays, which a new client reuses after a departure
        ("arrival", "i8"),  # the first round in which it acts
        ("departure", "i8"),  # the first round in which it is gone
        ("successor", "i8"),  # the next client in its slot, or NO_CLIENT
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
    lower_corner, upper_corner = config.get_area()
    stations = config.stations
    if stations is None:
        stations = rng.uniform(lower_corner, upper_corner, (config.n_stations, 2))
    if config.is_single_wave:
        clients = _sample_single_wave(config, rng)
    else:
        clients = _sample_replacements(config, rng)
    positions = rng.uniform(lower_corner, upper_corner, (len(clients), 2))
    if config.clients is None:
        clients["laxity"] = rng.choice(config.get_laxity_choices(), len(clients))
        clients["bandwidth"] = rng.choice(config.get_bandwidth_choices(), len(clients))
    else:
        clients["laxity"] = config.clients[clients["slot"], LAXITY_COLUMN]
        clients["bandwidth"] = config.clients[clients["slot"], BANDWIDTH_COLUMN]
        positions[: config.n_clients] = config.clients[:, :2]
    clients["x"], clients["y"] = positions.T
    key = int(rng.integers(2**62))
    return Trace(stations, clients, key, _get_last_round(config, clients["arrival"]))


def _get_last_round(config: Config, arrivals: np.ndarray) -> int:
    if not config.is_single_wave:
        return config.max_cycles
    wave_rounds = 2 * config.n_clients
    if config.is_extensible and arrivals.max() >= config.max_cycles:
        return wave_rounds
    return min(config.max_cycles, wave_rounds)


def _create_clients(count: int) -> np.ndarray:
    """Return records of clients that arrive in round 0 and stay, each in a slot of its own."""
    clients = np.zeros(count, CLIENT_DTYPE)
    clients["slot"] = np.arange(count)
    clients["departure"] = NEVER
    clients["successor"] = NO_CLIENT
    return clients


def _sample_replacements(config: Config, rng: np.random.Generator) -> np.ndarray:
    """All clients start in round 0, and a client that leaves is replaced in the next round."""
    n_slots = config.n_clients
    trial_count = n_slots * (config.max_cycles - 1)  # one per slot and round
    max_departures = config.get_max_client_count() - n_slots
    departure_count = min(rng.binomial(trial_count, config.departure_rate), max_departures)
    trials = np.sort(rng.choice(trial_count, departure_count, replace=False))
    rounds, slots = np.divmod(trials, n_slots)
    clients = _create_clients(n_slots + departure_count)
    clients["slot"][n_slots:] = slots
    clients["arrival"][n_slots:] = rounds + 1

    by_slot = clients["slot"].argsort(kind="stable")
    has_successor = np.diff(clients["slot"][by_slot]) == 0
    predecessors = by_slot[:-1][has_successor]
    successors = by_slot[1:][has_successor]
    clients["successor"][predecessors] = successors
    clients["departure"][predecessors] = clients["arrival"][successors]
    return clients


def _sample_single_wave(config: Config, rng: np.random.Generator) -> np.ndarray:
    """Halper et al.: n clients over 2n rounds, each staying until a uniformly sampled round."""
    n_clients = config.n_clients
    wave_rounds = 2 * n_clients
    if config.scenario == "uniform":
        arrivals = np.sort(rng.integers(wave_rounds, size=n_clients))
    elif config.scenario == "batched":
        batch_rounds = np.array([0, max(n_clients // 2 - 1, 0), n_clients - 1])
        arrivals = batch_rounds[np.arange(n_clients) * len(batch_rounds) // n_clients]
    else:
        arrivals = rng.poisson(config.arrival_gap, n_clients).cumsum().clip(max=wave_rounds - 1)
    departures = rng.integers(arrivals, wave_rounds) + 1
    first_arrival = arrivals[0]  # It becomes round 0, because an episode cannot start empty.
    clients = _create_clients(n_clients)
    clients["arrival"] = arrivals - first_arrival
    clients["departure"] = departures - first_arrival
    return clients
