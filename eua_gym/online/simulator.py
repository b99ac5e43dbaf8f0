"""The simulator of the online problem."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import spaces

from edgegym.jit import Kernel, jit
from edgegym.rendering import Viewer
from edgegym.structs import Array
from edgegym.validation import MAX_VALUE
from eua_gym.core.candidates import N_SHARED_FIELDS, write_server_sizes
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, RADIUS_COLUMN, Instance
from eua_gym.core.trace import MAX_SLOTS, Trace
from eua_gym.observation import Bounds, ObservationConfig
from eua_gym.online import choices, kernels
from eua_gym.online.credit import discount_rewards, find_overlaps
from eua_gym.online.features import OnlineCandidateField, OnlineContextField
from eua_gym.online.objective import OnlineObjective, OverriddenCostError
from eua_gym.online.schedule import convert_decisions
from eua_gym.online.slot_sums import SlotSums, check_slot_function
from eua_gym.online.slots import SlotFunction
from eua_gym.online.state import InfoField, OnlineData, OnlineSettings, OnlineState
from eua_gym.protocols import Decision, ProblemSource
from eua_gym.simulator import BatchedSimulator

MAX_RECORDED_REWARDS = 500_000_000
MIN_RESERVED_STEPS = 256
MAX_OVERLAP_CHUNK_PAIRS = 2**20  # It bounds the float64 temporaries of find_overlaps.


@jit
def _write_server_sizes(capacities: np.ndarray, sizes: np.ndarray) -> int:
    return write_server_sizes(capacities, sizes)


def _sort_slots(slots: np.ndarray, n_slots: int) -> np.ndarray:
    """Return the stable order of slots (n_users,). NumPy radix-sorts short keys."""
    return slots.astype(np.min_scalar_type(n_slots)).argsort(kind="stable")


class OnlineSimulator(BatchedSimulator[Trace, OnlineData, OnlineState]):
    """One step is one decision.

    Args:
        scenario: The source of traces.
        objective: The coefficients of the score.
        observation_options: The observation options that the env was given.
        is_server_cost_explicit: Whether the env was given server_cost, which no trace may override.
    """

    problem_type = Trace
    data_type = OnlineData
    state_type = OnlineState
    problem_name = "trace"
    info_names = tuple(field.name.lower() for field in InfoField)
    candidate_sizes = (N_SHARED_FIELDS + len(OnlineCandidateField), len(OnlineContextField))
    credit_fields = ("slot", "candidate_servers")
    default_test_size = 100
    test_batch_size = 50
    has_time = True

    objective: OnlineObjective
    slot_metrics: Mapping[str, SlotFunction] = {}

    def __init__(
        self,
        scenario: ProblemSource[Trace],
        objective: OnlineObjective,
        observation_options: ObservationConfig,
        is_server_cost_explicit: bool = False,
    ) -> None:
        super().__init__(scenario, objective, observation_options)
        self.is_server_cost_explicit = is_server_cost_explicit
        if is_server_cost_explicit:
            self._check_server_costs(scenario.sample(0))

    def _check_server_costs(self, trace: Trace) -> None:
        if self.is_server_cost_explicit and trace.server_costs is not None:
            raise OverriddenCostError(
                f"server_cost={self.objective.server_cost:g} would have no effect: the trace, its "
                "generator or the servers file has its own server costs, which override it. Omit "
                "server_cost, or remove those costs"
            )

    def get_observation_defaults(self, options: ObservationConfig) -> ObservationConfig:
        return ObservationConfig(cloud="always", observe_duration=False)

    def _create_additional_spaces(self, problem: Trace, bounds: Bounds) -> dict[str, spaces.Space]:
        fields: dict[str, spaces.Space] = {
            "time": spaces.Box(0, MAX_SLOTS, (2,), np.float32),
            "velocity": spaces.Box(-2 * MAX_VALUE, 2 * MAX_VALUE, (2,), np.float32),
        }
        if self.observation_config.observe_duration:
            fields["duration"] = spaces.Box(0, MAX_SLOTS, (1,), np.float32)
        return fields

    def get_step_kernel(self) -> Kernel:
        if self.observation_config.has_candidates:
            return kernels.step_with_candidates
        return kernels.step_with_servers

    def create_settings(self) -> OnlineSettings:
        config = self.observation_config
        return OnlineSettings(
            objective=self.objective,
            observe_candidates=int(config.has_candidates),
            observe_duration=int(bool(config.observe_duration)),
            cloud_is_last_resort=int(config.cloud == "last_resort"),
            skip_forced_steps=int(self.rollout.skip_forced_steps),
            record_credit=int(self.rollout.record_credit),
        )

    def _get_sizes(self, problem: Trace) -> dict[str, int]:
        self._check_server_costs(problem)
        recorded_slots = problem.n_slots if self.rollout.record_credit else 1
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
            "decisions": self._count_reserved_decisions(problem),
        }

    def _count_reserved_decisions(self, trace: Trace) -> int:
        """Without a slot function, only reserve_steps adds rows, so a trainer records none."""
        if self.is_stepped_by_env or not self.list_slot_functions():
            return 1
        return trace.n_users if trace.paths is None else int(trace.durations.sum())

    def _load_problem(self, data: OnlineData, index: int, problem: Trace) -> None:
        if problem.n_resources < data.demands.shape[2]:
            data.demands[index] = 0
            data.capacities[index] = 0
        _load_sessions(data, index, problem)
        _load_servers(data, index, problem)
        costs = self.objective.get_server_costs(problem)
        data.user_values[index, : problem.n_users] = self.objective.get_user_values(problem)
        data.server_costs[index, : problem.n_servers] = costs
        data.mean_server_cost[index] = costs.mean() or 1
        data.costs[index] = self.objective.get_costs(problem)

    def get_slot(self, env_index: int) -> int:
        return int(self.require_reset().state.slot[env_index])

    def get_current_user(self, env_index: int) -> int:
        return int(self.require_reset().state.current_user[env_index])

    def get_user_cursors(self) -> Array:
        return self.state.current_user

    def get_decision(self, env_index: int) -> Decision:
        return Decision(self.get_current_user(env_index), self.get_slot(env_index))

    def get_allocation(self, env_index: int) -> np.ndarray:
        n_users = self.get_problem(env_index).n_users
        return self.backend.to_numpy(self.state.allocation[env_index, :n_users]).astype(np.int64)

    def reserve_steps(self) -> int:
        used_count = int(self.backend.to_numpy(self.state.decision_count).max())
        if self.sizes["decisions"] < used_count + MIN_RESERVED_STEPS:
            # Each user has at least one decision, and no more unless it moves.
            row_count = max(self.sizes["users"], used_count + used_count // 2) + MIN_RESERVED_STEPS
            self._reserve_arrays([{"decisions": row_count}], self.sizes["problems"])
        return self.sizes["decisions"] - used_count

    def get_decisions(self, env_index: int) -> np.ndarray:
        """Return the (k, 3) user, server and slot of the episode's decisions."""
        return self.require_reset()._read_decisions(env_index, 0).astype(np.int64)

    def _read_decisions(self, env_index: int, first: int) -> np.ndarray:
        """Return get_decisions from row first on, as int32. It may be a view of the state."""
        count = int(self.state.decision_count[env_index])
        if count > self.sizes["decisions"]:
            raise RuntimeError("the decisions were not recorded: step the env, not its simulator")
        return self.backend.to_numpy(self.state.decisions[env_index, first:count])

    def get_schedule(self, env_index: int) -> np.ndarray:
        """Return the (n_rows, 4) user, server, first slot and end slot of each stay so far."""
        decisions = self.get_decisions(env_index)
        state = self.state
        pending = slice(int(state.decided_count[env_index]), int(state.pending_count[env_index]))
        pending_users = self.backend.to_numpy(state.pending_users[env_index, pending])
        trace = self.get_problem(env_index)
        rows = convert_decisions(trace, decisions, self.get_slot(env_index), pending_users)
        return rows[rows[:, 1] >= 0]

    def set_slot_metrics(self, functions: Mapping[str, SlotFunction]) -> None:
        for name, function in functions.items():
            check_slot_function(f"the slot metric {name!r}", function)
        self.slot_metrics = dict(functions)

    def list_slot_functions(self) -> list[SlotFunction]:
        return list(self.slot_metrics.values())

    def _add_finished_slots(self, sums: SlotSums, envs: Sequence[int]) -> None:
        """Bring sums up to the slots that all of envs, its episodes, have finished."""
        state = self.state
        end_slot = MAX_SLOTS
        for env in envs:
            end_slot = min(end_slot, int(state.slot[env]) + bool(state.terminated[env]))
        if end_slot > sums.cursor.slot:
            decisions = list(map(self._read_decisions, envs, sums.decision_counts, strict=True))
            sums.add_slots(end_slot, decisions)

    def compute_metrics(self) -> list[dict[str, float]]:
        rows = super().compute_metrics()
        for env, row in enumerate(rows if self.slot_metrics else ()):
            sums = SlotSums(self.get_problem(env), list(self.slot_metrics.values()))
            self._add_finished_slots(sums, [env])
            row.update(zip(self.slot_metrics, sums.totals[0], strict=True))
        return rows

    def list_choices(self, env_index: int) -> np.ndarray:
        """Return the servers that the current user fits, nearest first, and CLOUD if legal."""
        return choices.list_choices(*self.kernel_pointers, env_index)

    def evaluate_choices(self, env_index: int, servers: np.ndarray) -> np.ndarray:
        """Return the value of the current slot with its current user on each of servers (k,).

        Undecided users count as in the cloud. The values may all differ from it by one constant.
        """
        return choices.evaluate_choices(*self.kernel_pointers, env_index, servers)

    def get_attribute_getters(self) -> dict[str, Callable[[int], object]]:
        getters = {
            "slot": self.get_slot,
            "current_user": self.get_current_user,
            "schedule": self.get_schedule,
        }
        return super().get_attribute_getters() | getters

    def get_fractions(self) -> tuple[str, ...]:
        shares = ("allocated", "servers_used")
        return (*shares, "reward") if self.objective.user_value == 1 else shares

    def describe_foresight(self) -> list[str]:
        return ["reads durations"] if self.observation_config.observe_duration else []

    def find_local_credit_obstacle(self) -> str | None:
        return None if self.observation_config.has_candidates else 'observation="candidates"'

    def compute_local_returns(
        self, discount: float, discount_durations: float | None = None
    ) -> Array:
        """A position is a slot and a server. It sums the servers whose ranges overlap that one."""
        backend = self.backend
        state = self.state
        returns = backend.copy_array(state.server_rewards)
        discounts = (float(discount), float(discount_durations or 0))
        backend.bind_kernel(
            discount_rewards, self.num_envs, self.data, state, *discounts, returns
        )()
        rows = state.problem_index[:: self.rollout.samples]
        n_servers = returns.shape[2]
        overlaps = backend.allocate_zeros((len(rows), n_servers, n_servers), np.float32)
        chunk_size = max(MAX_OVERLAP_CHUNK_PAIRS // n_servers**2, 1)
        for first in range(0, len(rows), chunk_size):
            chunk = slice(first, first + chunk_size)
            overlaps[chunk] = find_overlaps(self.data.servers[rows[chunk]])
        sums = returns.reshape(len(rows), -1, n_servers) @ overlaps
        return sums.reshape(len(rows), self.rollout.samples, -1)

    def gather_credit(self, table: Array, decisions: Mapping[str, Array]) -> Array:
        """A decision gets the mean over its legal servers."""
        n_servers = self.sizes["servers"]
        is_legal = decisions["action_mask"][:, :-1]
        offsets = decisions["env_indices"] * table.shape[1] + decisions["slot"] * n_servers
        values = table.ravel()[offsets[:, None] + decisions["candidate_servers"] * is_legal]
        return (values * is_legal).sum(1) / is_legal.sum(1)

    def render_frame(self, viewer: Viewer, env_index: int) -> np.ndarray | None:
        from eua_gym.rendering import MapScene

        trace = self.get_problem(env_index)
        slot = self.get_slot(env_index)
        state = OnlineState._make(self.backend.to_numpy(array[env_index]) for array in self.state)
        pending = state.pending_users[state.decided_count : state.pending_count]
        is_present = (trace.arrivals <= slot) & (slot < trace.arrivals + trace.durations)
        present = np.flatnonzero(is_present)
        users = trace.users[present]
        users[:, :DEMAND_OFFSET] = state.positions[present]
        snapshot = Instance.from_validated_arrays(users, trace.servers, None)
        title = (
            f"slot {slot:,} of {trace.n_slots:,}   {int(state.served_count):,} of "
            f"{len(present):,} users served on {int(state.active_count):,} servers   "
            f"score so far {state.info[InfoField.REWARD]:.3f}"
        )
        allocation = state.allocation[present].astype(np.int64)
        is_pending = np.isin(present, pending)
        return viewer.render_frame(MapScene, trace, allocation, title, is_pending, snapshot)


def _load_sessions(data: OnlineData, index: int, trace: Trace) -> None:
    users = slice(trace.n_users)
    departures = trace.arrivals + trace.durations
    data.n_users[index] = trace.n_users
    data.n_slots[index] = trace.n_slots
    data.user_slot_count[index] = trace.durations.sum()
    data.mean_duration[index] = data.user_slot_count[index] / trace.n_users
    data.has_horizon[index] = trace.horizon is not None
    data.is_mobile[index] = trace.paths is not None
    data.positions[index, users] = trace.users[:, :DEMAND_OFFSET]
    data.demands[index, users, : trace.n_resources] = trace.users[:, DEMAND_OFFSET:]
    data.arrivals[index, users] = trace.arrivals
    data.departures[index, users] = departures
    data.arrival_order[index, users] = _sort_slots(trace.arrivals, trace.n_slots)
    data.departure_order[index, users] = _sort_slots(departures, trace.n_slots)
    if trace.paths is None:
        data.waypoint_indptr[index] = 0
        return
    indptr, waypoints = trace.paths
    data.waypoint_indptr[index, : len(indptr)] = indptr
    data.waypoint_times[index, : len(waypoints)] = waypoints[:, 0]
    data.waypoints[index, : len(waypoints)] = waypoints[:, 1:]


def _load_servers(data: OnlineData, index: int, trace: Trace) -> None:
    servers = slice(trace.n_servers)
    data.n_servers[index] = trace.n_servers
    data.mean_radius[index] = trace.servers[:, RADIUS_COLUMN].mean() or 1
    data.servers[index, servers] = trace.servers[:, :CAPACITY_OFFSET]
    data.capacities[index, servers, : trace.n_resources] = trace.servers[:, CAPACITY_OFFSET:]
    data.n_provided_resources[index] = _write_server_sizes(
        data.capacities[index, servers], data.server_sizes[index]
    )
    grid = trace.grid
    data.cell_size[index] = grid.cell_size
    data.n_buckets[index] = len(grid.indptr) - 1
    data.bucket_indptr[index, : len(grid.indptr)] = grid.indptr
    data.bucket_servers[index, : len(grid.servers)] = grid.servers
