"""The centralized schedulers, which act through the env like any other agent."""

from collections import defaultdict

import numpy as np

from agents.registry import SCHEDULERS
from agents.station.scripted import Observations, select_nearest_station, stack_observations
from agents.station.trees import Forest
from edgegym.validation import check_choice, check_count, check_number
from station_gym.metrics import compute_peak, compute_reallocation_ratios, divide_or_nan
from station_gym.observation import Field
from station_gym.state import IDLE

_BOUNDARIES = {
    "cpr-constant": [2**power for power in range(25)],
    "cpr-logarithmic": [1, 2, 4, 8, 32, 128, 1024, 8192, 65536, 2**20, 2**24],
    "cpr-linear": [1, 2, 4, 16, 256, 65536],
}

# The keys of Scheduler.compute_report.
REPORT_COLUMNS = (
    "alpha_reserved",
    "alpha_settled",
    "extra_transmissions",
    "channel_beta",
    "channel_beta_total",
)


class Scheduler:
    """Observes all clients. Each gets a full channel every w rounds, with w rounded down to 2^k.

    A client that was moved to a slot past its deadline makes one extra transmission.
    """

    notes = ("centralized", "rounds laxities")

    def __init__(self, name: str, *, n_clients: int = 100, reallocation_cost: float = 1) -> None:
        check_choice("name", name, SCHEDULERS)
        check_count("n_clients", n_clients)
        check_number("reallocation_cost", reallocation_cost)
        self.name = name
        self.n_clients = n_clients
        self.reallocation_cost = reallocation_cost
        self.reset()

    def reset(self) -> None:
        self.round_index = 0
        self.forests: dict[int, Forest] = {}
        self.laxities: dict[str, int] = {}
        self.series: dict[str, list[float]] = defaultdict(list)

    def get_class_boundary(self, period: int) -> int:
        """Return the lower boundary of the period's class, which is also its trees per channel."""
        if self.name in ("no-reallocation", "preemptive"):
            return 1
        if self.name == "classified":
            # The last class starts at the first power of two that is at least 2n.
            return min(period, 1 << (2 * self.n_clients - 1).bit_length())
        return max(boundary for boundary in _BOUNDARIES[self.name] if boundary <= period)

    def update_schedule(self, laxities: dict[str, int]) -> None:
        """Apply this round's departures, then reallocations, then arrivals."""
        departed_weight = 0.0
        move_cost = 0.0
        if departed_clients := self.laxities.keys() - laxities.keys():
            for forest in self.forests.values():
                for client in sorted(departed_clients & forest.client_nodes.keys()):
                    forest.remove_client(client)
                    departed_weight += 1 / self.laxities[client]
                if self.name != "no-reallocation":
                    move_cost += self._repack_forest(forest)
        for client, laxity in laxities.items():
            if client not in self.laxities:
                self._add_client(client, laxity)
        self.laxities = laxities
        channel_count = sum(len(forest.channels) for forest in self.forests.values())
        self.series["reserved"].append(channel_count)
        self.series["move_cost"].append(move_cost)
        self.series["departed_weight"].append(departed_weight)

    def _repack_forest(self, forest: Forest) -> float:
        """Repack its channels, and return the cost of the clients that change channel."""
        previous_nodes = dict(forest.client_nodes)
        forest.repack_channels()
        return sum(
            self.reallocation_cost / self.laxities[client]
            for client, node in forest.client_nodes.items()
            if node.channel != previous_nodes[client].channel
        )

    def _add_client(self, client: str, laxity: int) -> None:
        period = 1 << (laxity.bit_length() - 1)  # the laxity, rounded down to a power of two
        boundary = self.get_class_boundary(period)
        if boundary not in self.forests:
            self.forests[boundary] = Forest(n_trees=boundary)
        self.forests[boundary].add_client(client, period)

    def act(self, observations: Observations) -> dict[str, int]:
        if not observations:
            return {}
        rows, masks = stack_observations(observations)
        laxities = rows[:, Field.LAXITY].astype(int).tolist()
        self.update_schedule(dict(zip(observations, laxities, strict=True)))
        due_clients = {
            client
            for forest in self.forests.values()
            for client, (_, period, phase) in forest.client_nodes.items()
            if self.round_index % period == phase
        }
        self.round_index += 1
        is_scheduled = np.array([client in due_clients for client in observations])
        is_extra = ~is_scheduled & (rows[:, Field.LEFT] == 1)
        self.series["scheduled"].append(int(is_scheduled.sum()))
        self.series["extra"].append(int(is_extra.sum()))
        actions = np.where(is_scheduled | is_extra, select_nearest_station(rows, masks), IDLE)
        return dict(zip(observations, actions.tolist(), strict=True))

    def compute_report(self, bounds: np.ndarray) -> dict[str, float]:
        """Return the schedule's own metrics over the last k rounds, given their (k,) bounds."""
        series = {name: np.array(values, float) for name, values in self.series.items()}
        series["beta"] = compute_reallocation_ratios(series["move_cost"], series["departed_weight"])
        series = {name: values[len(values) - len(bounds) :] for name, values in series.items()}
        total_beta = divide_or_nan(series["move_cost"].sum(), series["departed_weight"].sum())
        return {
            "alpha_reserved": compute_peak(divide_or_nan(series["reserved"], bounds)),
            "alpha_settled": compute_peak(divide_or_nan(series["scheduled"], bounds)),
            "extra_transmissions": float(series["extra"].sum()),
            "channel_beta": compute_peak(series["beta"]),
            "channel_beta_total": float(total_beta),
        }
