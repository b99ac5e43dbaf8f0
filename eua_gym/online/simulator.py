"""The simulator of the online problem."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from edgegym.jit import jit
from edgegym.validation import MAX_VALUE, check_choice, check_number
from eua_gym.core.candidates import write_server_sizes
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, RADIUS_COLUMN, Instance
from eua_gym.core.trace import MAX_SLOTS, Trace
from eua_gym.online import kernels
from eua_gym.online import state as columns
from eua_gym.online.features import N_FIELDS, OnlineContextField
from eua_gym.online.scenario import OnlineScenario
from eua_gym.online.state import INFO_NAMES, OnlineData, OnlineSettings, OnlineState
from eua_gym.simulator import BatchedSimulator

MAX_RECORDED_REWARDS = 500_000_000


@dataclass(frozen=True)
class OnlineObjective:
    """The coefficients of the score. OnlineEnv documents them."""

    server_cost: float
    user_value: float
    migration_cost: float
    distance_cost: float
    rejection_cost: float
    experience_weight: float
    utilization_weight: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_number(name, value)

    def get_server_costs(self, trace: Trace) -> np.ndarray:
        """Return the (n_servers,) costs per active slot."""
        costs = trace.server_costs
        return np.full(trace.n_servers, float(self.server_cost)) if costs is None else costs


@jit
def _write_server_sizes(data: OnlineData, index: int, n_servers: int) -> int:
    sizes = data.servers[index, :, columns.SERVER_SIZE]
    return write_server_sizes(data.capacities[index, :n_servers], sizes)


def _sort_slots(slots: np.ndarray, n_slots: int) -> np.ndarray:
    """Return the stable order of slots (n_users,). NumPy radix-sorts short keys."""
    return slots.astype(np.min_scalar_type(n_slots)).argsort(kind="stable")


class OnlineSimulator(BatchedSimulator):
    """One step is one decision. OnlineEnv documents the arguments."""

    problem_type, problem_name = Trace, "trace"
    data_type, state_type, info_names = OnlineData, OnlineState, INFO_NAMES
    scene_path = "eua_gym.rendering:MapScene"

    def __init__(
        self,
        scenario: OnlineScenario,
        objective: OnlineObjective,
        observation: str,
        max_candidates: int,
        cloud: str,
        observe_duration: bool,
    ) -> None:
        super().__init__(scenario, observation, max_candidates, cloud)
        check_choice("observe_duration", observe_duration, (False, True))
        self.objective = objective
        coefficients: Any = {
            k: float(v) for k, v in asdict(objective).items() if k != "server_cost"
        }
        self.settings = OnlineSettings(
            **coefficients,
            observe_candidates=int(observation == "candidates"),
            observe_duration=int(observe_duration),
            cloud_is_last_resort=int(cloud == "last_resort"),
        )
        if observation == "candidates":
            fields = self._create_candidate_spaces(N_FIELDS, len(OnlineContextField))
        else:
            first = scenario.fixed_problem or scenario.sample(0)
            fields = self._create_server_spaces(first, scenario.bounds)
            fields["time"] = spaces.Box(0, MAX_SLOTS, (2,), np.float32)
            fields["velocity"] = spaces.Box(-2 * MAX_VALUE, 2 * MAX_VALUE, (2,), np.float32)
            if observe_duration:
                fields["duration"] = spaces.Box(0, MAX_SLOTS, (1,), np.float32)
        self.observation_space = spaces.Dict(fields)

    def get_step_kernel(self) -> Any:
        observe_candidates = self.settings.observe_candidates
        return kernels.step_with_candidates if observe_candidates else kernels.step_with_servers

    def _get_sizes(self, problem: Trace) -> dict[str, int]:
        recorded_slots = problem.n_slots if self.settings.record_server_rewards else 1
        if self.num_envs * recorded_slots * problem.n_servers > MAX_RECORDED_REWARDS:
            raise ValueError(
                f"local credit on {problem!r} requires more than {MAX_RECORDED_REWARDS:,} values; "
                "train on shorter traces, or lower batch_size or samples"
            )
        return {
            "users": problem.n_users,
            "user_bounds": problem.n_users + 1,
            "waypoints": len(problem.paths.waypoints) + 1 if problem.paths else 1,
            "servers": problem.n_servers,
            "server_bounds": problem.n_servers + 1,
            "R": problem.n_resources,
            "bucket_bounds": len(problem.grid.indptr),
            "bucket_entries": len(problem.grid.servers),
            "recorded_slots": recorded_slots,
        }

    def _load_problem(self, data: OnlineData, index: int, problem: Trace) -> None:
        n_users, n_servers, n_resources = problem.n_users, problem.n_servers, problem.n_resources
        grid, paths, costs = problem.grid, problem.paths, self.objective.get_server_costs(problem)
        departures = problem.arrivals + problem.durations
        if n_resources < data.demands.shape[2]:
            data.demands[index] = data.capacities[index] = 0
        data.positions[index, :n_users] = problem.users[:, :DEMAND_OFFSET]
        data.demands[index, :n_users, :n_resources] = problem.users[:, DEMAND_OFFSET:]
        data.sessions[index, :n_users, columns.ARRIVAL] = problem.arrivals
        data.sessions[index, :n_users, columns.DEPARTURE] = departures
        data.arrival_order[index, :n_users] = _sort_slots(problem.arrivals, problem.n_slots)
        data.departure_order[index, :n_users] = _sort_slots(departures, problem.n_slots)
        data.waypoint_indptr[index, : n_users + 1] = paths.indptr if paths else 0
        if paths:
            data.waypoints[index, : len(paths.waypoints)] = paths.waypoints
        data.servers[index, :n_servers, :CAPACITY_OFFSET] = problem.servers[:, :CAPACITY_OFFSET]
        data.servers[index, :n_servers, columns.SERVER_COST] = costs
        data.capacities[index, :n_servers, :n_resources] = problem.servers[:, CAPACITY_OFFSET:]
        data.bucket_indptr[index, : len(grid.indptr)] = grid.indptr
        data.bucket_servers[index, : len(grid.servers)] = grid.servers
        data.counts[index] = (
            *(n_users, n_servers, _write_server_sizes(data, index, n_servers), problem.n_slots),
            *(problem.horizon is not None, paths is not None, len(grid.indptr) - 1),
        )
        mean_radius = problem.servers[:, RADIUS_COLUMN].mean() or 1
        data.coefficients[index] = (
            grid.cell_size,
            problem.durations.sum(),
            costs.mean() or 1,
            mean_radius,
        )

    def get_allocation(self, env_index: int) -> np.ndarray:
        allocation = self.state.allocation[env_index, : self.get_problem(env_index).n_users]
        return self.backend.to_numpy(allocation).astype(np.int64)

    def get_frame(self, env_index: int) -> tuple[Any, ...]:
        trace, slot, to_numpy = (
            self.get_problem(env_index),
            int(self.state.slot[env_index]),
            self.backend.to_numpy,
        )
        counters = to_numpy(self.state.counters[env_index])
        pending = to_numpy(self.state.pending_users[env_index])
        pending = pending[counters[columns.PENDING_CURSOR] : counters[columns.PENDING_COUNT]]
        present = np.flatnonzero(
            (trace.arrivals <= slot) & (slot < trace.arrivals + trace.durations)
        )
        users = trace.users[present]
        users[:, :2] = to_numpy(self.state.motion[env_index])[present, :2]
        snapshot = Instance.from_validated_arrays(users, trace.servers, None)  # type: ignore[arg-type]
        title = (
            f"slot {slot:,} of {trace.n_slots:,}   {counters[columns.SERVED_COUNT]:,} of "
            f"{len(present):,} users served on {counters[columns.ACTIVE_COUNT]:,} servers   "
            f"score so far {float(self.state.info[env_index, columns.INFO_REWARD]):.3f}"
        )
        return self.get_allocation(env_index)[present], title, np.isin(present, pending), snapshot
