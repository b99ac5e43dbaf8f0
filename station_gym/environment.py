"""The PettingZoo parallel env: one step is one round, in which every client idles or uploads."""

import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, SupportsIndex, cast

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from edgegym.gc_utils import disable_gc
from edgegym.rendering import RENDER_MODES, Viewer
from edgegym.validation import check_choice, check_count
from station_gym.config import Config
from station_gym.metrics import Metrics, compute_metrics
from station_gym.observation import create_observation_space
from station_gym.simulator import SLOT_STATE_SIZE, StationSimulator
from station_gym.state import NO_CLIENT
from station_gym.vector import FIGURE_SIZE

type Observations = dict[str, dict[str, np.ndarray]]


class StationEnv(ParallelEnv):
    """Station assignment. Each client must upload to a station at least once in every w rounds.

    Args:
        scenario: "static", "mobile", "uniform", "batched" or "poisson".
        reward: "paper", or "congestion" to price a channel by the round's channel count.
        n_clients: The number of slots. The default is 100, or the rows of clients.
        n_stations: m. The default is 10, or the rows of stations.
        max_cycles: Rounds per episode. The default is 1,024, or 2 n_clients if a client of a
            single-wave scenario arrives later than that.
        stations: (m, 2) positions. By default they are sampled for each episode.
        clients: (n_clients, 4) x, y, laxity in rounds, and bandwidth.
        side: The side of the square in which positions are sampled.
        laxities: The values of w that clients sample from, in rounds.
        bandwidths: The values of b that clients sample from. The default is the smallest capacity.
        capacity: A channel's capacity B: one number, or (m,).
        speed: Distance per round. The default is 0.01 if mobile, else 0.
        departure_rate: Probability per client and round. The default is 1/512 if mobile, else 0.
        arrival_gap: The mean number of rounds between arrivals in "poisson".
        base_reward: Γ, paid to every client in every round.
        reallocation_cost: ρ, the cost of changing station.
        channel_cost: η, the cost of opening a channel.
        energy_cost: ε, the factor of an upload's energy.
        path_loss: δ, the exponent of distance in the energy.
        idle_cost: ξ, the factor of the cost of idling.
        idle_threshold: κ. Idling costs more while w_left > w / κ.
        congestion: The steepness of the congestion price.
        forecast_rounds: The horizon of the load forecast.
        fixed_agents: Whether the agents are the slots, for the whole episode, instead of the
            clients. An info then has the slot's "client" (-1 if empty) and "departed".
        render_mode: None, "rgb_array" or "human".
    """

    metadata = {
        "name": "StationAssignment-v0",
        "render_modes": RENDER_MODES,
        "render_fps": 10,
        "is_parallelizable": True,
    }

    def __init__(
        self,
        *,
        scenario: str = Config.scenario,
        reward: str = Config.reward,
        n_clients: int | None = None,
        n_stations: int | None = None,
        max_cycles: int | None = None,
        stations: ArrayLike | None = None,
        clients: ArrayLike | None = None,
        side: float = Config.side,
        laxities: Sequence[int] = Config.laxities,
        bandwidths: Sequence[float] | None = None,
        capacity: float | Sequence[float] = Config.capacity,
        speed: float | None = None,
        departure_rate: float | None = None,
        arrival_gap: float = Config.arrival_gap,
        base_reward: float = Config.base_reward,
        reallocation_cost: float = Config.reallocation_cost,
        channel_cost: float = Config.channel_cost,
        energy_cost: float = Config.energy_cost,
        path_loss: float = Config.path_loss,
        idle_cost: float = Config.idle_cost,
        idle_threshold: float = Config.idle_threshold,
        congestion: float = Config.congestion,
        forecast_rounds: int = Config.forecast_rounds,
        fixed_agents: bool = False,
        render_mode: str | None = None,
    ) -> None:
        check_choice("render_mode", render_mode, (None, *RENDER_MODES))
        check_choice("fixed_agents", fixed_agents, (False, True))
        self.render_mode = render_mode
        self.fixed_agents = fixed_agents
        self._viewer = Viewer(render_mode, FIGURE_SIZE)
        self._rng: np.random.Generator | None = None
        options: dict[str, Any] = {
            "scenario": scenario,
            "reward": reward,
            "n_clients": n_clients,
            "n_stations": n_stations,
            "max_cycles": max_cycles,
            "stations": stations,
            "clients": clients,
            "side": side,
            "laxities": laxities,
            "bandwidths": bandwidths,
            "capacity": capacity,
            "speed": speed,
            "departure_rate": departure_rate,
            "arrival_gap": arrival_gap,
            "base_reward": base_reward,
            "reallocation_cost": reallocation_cost,
            "channel_cost": channel_cost,
            "energy_cost": energy_cost,
            "path_loss": path_loss,
            "idle_cost": idle_cost,
            "idle_threshold": idle_threshold,
            "congestion": congestion,
            "forecast_rounds": forecast_rounds,
        }
        self._apply_config(Config(**options))

    def _apply_config(self, config: Config) -> None:
        self.config = config
        self.simulator = StationSimulator(config, num_envs=1)
        if self.fixed_agents:
            self.possible_agents = [f"slot_{slot}" for slot in range(config.n_clients)]
        else:
            client_ids = range(config.get_max_client_count())
            self.possible_agents = [f"client_{client}" for client in client_ids]
        self.agents: list[str] = []
        self._slots: dict[str, int] = {}
        # All agents share one space, so that seeding it also covers late arrivals.
        self._observation_space = create_observation_space(config)
        self._action_space = spaces.Discrete(config.n_stations + 1)
        self.state_space = _create_state_space(config)

    @property
    def max_cycles(self) -> int:
        """The rounds per episode. PettingZoo's tools set it, which ends any running episode."""
        return self.config.max_cycles

    @max_cycles.setter
    def max_cycles(self, round_count: int) -> None:
        self._apply_config(replace(self.config, max_cycles=round_count))

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def reset(
        self, seed: int | None = None, options: dict | None = None
    ) -> tuple[Observations, dict[str, dict]]:
        """Start an episode, and return each agent's observation and info.

        Args:
            seed: Seeds the stations, arrivals, departures and movement.
            options: Required by PettingZoo's API. The env has no reset options.
        """
        if seed is not None or self._rng is None:
            self._rng = seeding.np_random(seed)[0]
        self.simulator.reset([self._rng])
        client_ids = self.simulator.state.clients[0].copy()
        self._update_agent_slots(np.arange(len(client_ids)) if self.fixed_agents else client_ids)
        if self.render_mode == "human":
            self.render()
        return self._get_observations(), self._get_infos(self._slots)

    @disable_gc
    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], dict[str, dict]]:
        """Play one round. Return observations, rewards, terminations, truncations and infos.

        Args:
            actions: Maps each agent to 0, to idle, or to a station from 1 to m.
        """
        values = self._validate_actions(actions)
        simulator = self.simulator
        state = simulator.state
        state.actions[0, self._rows] = values
        simulator.step()
        rewards = dict(zip(self._slots, state.rewards[0, self._rows].tolist(), strict=True))
        terminations = dict.fromkeys(self._slots, False)
        last_observations: Observations = {}
        if not self.fixed_agents and state.clients.tobytes() != self._client_ids.tobytes():
            last_observations = self._replace_agents(rewards, terminations)
        observations = self._get_observations()
        observations.update(last_observations)
        truncations = dict.fromkeys(terminations, False)
        if simulator.round_index == simulator.last_round:
            truncations.update(dict.fromkeys(self._slots, True))
            self.agents = []
        if self.render_mode == "human":
            self.render()
        return observations, rewards, terminations, truncations, self._get_infos(terminations)

    def _replace_agents(
        self, rewards: dict[str, float], terminations: dict[str, bool]
    ) -> Observations:
        """Add departures and arrivals to the dicts. Return the departed clients' observations."""
        simulator = self.simulator
        state = simulator.state
        previous_slots = self._slots
        last_observations = {}
        for slot in np.flatnonzero(state.departed[0]).tolist():
            agent = self.possible_agents[self._client_ids[slot]]
            terminations[agent] = True
            last_observations[agent] = {
                "observation": state.last_observations[0, slot].copy(),
                "action_mask": state.last_masks[0, slot].copy(),
            }
        # PettingZoo treats an empty list of agents as the end, so empty rounds are skipped.
        while state.clients.max() == NO_CLIENT and simulator.round_index < simulator.last_round:
            simulator.step()
        client_ids = state.clients[0].copy()
        if simulator.round_index == simulator.last_round:  # A new client would never act.
            client_ids[client_ids != self._client_ids] = NO_CLIENT
        self._update_agent_slots(client_ids)
        for agent in sorted(self._slots.keys() - previous_slots.keys()):
            rewards[agent] = 0.0
            terminations[agent] = False
        return last_observations

    def _update_agent_slots(self, client_ids: np.ndarray) -> None:
        """client_ids is (n_clients,): an index into possible_agents, or NO_CLIENT."""
        slots = np.flatnonzero(client_ids != NO_CLIENT)
        self._client_ids = client_ids
        self.agents = [self.possible_agents[client] for client in client_ids[slots].tolist()]
        self._slots = dict(zip(self.agents, slots.tolist(), strict=True))
        # A slice is a faster index than an array.
        self._rows = slice(None) if len(slots) == len(client_ids) else slots

    def _get_observations(self) -> Observations:
        state = self.simulator.state
        rows = state.observations[0, self._rows].copy()
        masks = state.masks[0, self._rows].copy()
        return {
            agent: {"observation": row, "action_mask": mask}
            for agent, row, mask in zip(self._slots, rows, masks, strict=True)
        }

    def _get_infos(self, agents: Iterable[str]) -> dict[str, dict]:
        if not self.fixed_agents:
            return {agent: {} for agent in agents}
        state = self.simulator.state
        rows = zip(agents, state.clients[0].tolist(), state.departed[0].tolist(), strict=True)
        return {agent: {"client": client, "departed": departed} for agent, client, departed in rows}

    def _validate_actions(self, actions: Mapping[str, Any]) -> np.ndarray:
        """Return the (n_agents,) actions in the order of agents."""
        if not self.agents:
            raise RuntimeError("no episode is running: call reset() before step()")
        if not isinstance(actions, Mapping):
            raise ValueError(f"actions must map each agent to its action, got {type(actions)}")
        try:
            # array("Q") rejects floats and negative integers, which np.array would accept.
            values = np.frombuffer(array("Q", [actions[agent] for agent in self._slots]), np.uint64)
            is_valid = int(values.max()) <= self.config.n_stations
        except KeyError as error:
            raise ValueError(f"the action of {error.args[0]} is missing") from None
        except TypeError, OverflowError:
            is_valid = False
        if not is_valid:
            for agent in self._slots:
                self.check_action(agent, actions[agent])
        if len(actions) > len(values) and (unknown := actions.keys() - set(self.possible_agents)):
            raise ValueError(f"got an action for {unknown.pop()!r}, which is no agent of this env")
        return values

    def check_action(self, agent: str, action: object) -> None:
        """Raise ValueError unless action is in the action space."""
        try:
            is_valid = 0 <= operator.index(cast(SupportsIndex, action)) <= self.config.n_stations
        except TypeError:
            is_valid = False
        if not is_valid:
            raise ValueError(
                f"action {action!r} of {agent} is outside the action space {self._action_space}"
            )

    def metrics(self, first_round: int = 0) -> Metrics:
        """Return the metrics of the rounds played.

        Args:
            first_round: The first round to include.
        """
        check_count("first_round", first_round, 0)
        return compute_metrics(self.simulator.get_log(0), first_round)

    def state(self) -> np.ndarray:
        """Return per slot present, w, w_left, b, x, y, last station; stations' x, y; the round."""
        return self.simulator.get_global_state()[0]

    def render(self) -> np.ndarray | None:
        """Return (height, width, 3) pixels, or update the window in "human" mode."""
        from station_gym.rendering import render_round

        return render_round(self._viewer, self.simulator, 0)

    def close(self) -> None:
        self._viewer.close()


def _create_state_space(config: Config) -> spaces.Box:
    bound = max(
        config.get_max_rounds(),
        config.n_stations,
        config.get_laxity_choices().max(),
        np.abs(config.get_area()).max(),
        config.get_capacities().max(),
    )
    size = SLOT_STATE_SIZE * config.n_clients + 2 * config.n_stations + 1
    return spaces.Box(-bound, bound, (size,), np.float32)


parallel_env = StationEnv
