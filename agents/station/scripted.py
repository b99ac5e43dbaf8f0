"""Scripted station policies, each from a client's own observation."""

from collections.abc import Mapping

import numpy as np

from agents.seeds import Stream, make_rng
from edgegym.validation import check_choice, check_count
from station_gym.observation import Field, get_distances, get_last_station_flags
from station_gym.state import IDLE

Observations = Mapping[str, Mapping[str, np.ndarray]]


def stack_observations(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, size) observations and (n, m + 1) masks."""
    try:
        rows = [observation["observation"] for observation in observations.values()]
        masks = [observation["action_mask"] for observation in observations.values()]
    except AttributeError, IndexError, KeyError, TypeError:
        raise ValueError(
            'observations must map each client to {"observation": ..., "action_mask": ...}'
        ) from None
    return np.array(rows, np.float32), np.array(masks)


def select_nearest_station(rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the (n,) actions that upload to the nearest legal station."""
    return np.where(masks[:, 1:], get_distances(rows), np.inf).argmin(axis=1) + 1


class ArrayAgent:
    """A base class for station agents that decide for all clients at once, with the stream `rng`.

    Args:
        seed: Seeds rng.
    """

    episode = -1

    def __init__(self, seed: int = 0) -> None:
        check_count("seed", seed, 0)
        self.seed = seed
        ArrayAgent.reset(self)  # A subclass's reset may need its own attributes.

    def reset(self, episode: int | None = None) -> None:
        """Start an episode with a new random stream.

        Args:
            episode: An index that selects the stream. The default is the previous index plus one.
        """
        self.episode = self.episode + 1 if episode is None else episode
        if self.episode == 0:
            self.rng = make_rng(Stream.DECISIONS, self.seed)
        else:
            self.rng = make_rng(Stream.DECISIONS, self.seed, self.episode)

    def act(self, observations: Observations) -> dict[str, int]:
        """Return an action for each client.

        Args:
            observations: The parallel env's observations.
        """
        if not observations:
            return {}
        rows, masks = stack_observations(observations)
        return dict(zip(observations, self.decide(rows, masks).tolist(), strict=True))

    def decide(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return the (n,) actions of n clients.

        Args:
            observations: (n, 16 + 2m) rows; station_gym.Field names the columns.
            masks: (n, m + 1), with 1 for each legal action.
        """
        raise NotImplementedError


class ScriptedAgent(ArrayAgent):
    """always: the nearest station, every round. random-station: any legal action.

    deadline: the nearest station at the deadline, after a first upload in a random round.
    """

    def __init__(self, name: str, *, seed: int = 0) -> None:
        check_choice("name", name, ("deadline", "always", "random-station", "random"))
        super().__init__(seed)
        self.name = name

    def decide(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if self.name.startswith("random"):
            scores = 1 + self.rng.random(masks.shape)
            return (masks * scores).argmax(axis=1)
        nearest_stations = select_nearest_station(observations, masks)
        if self.name == "always":
            return nearest_stations
        rounds_left = observations[:, Field.LEFT]
        has_uploaded = get_last_station_flags(observations).any(axis=1)
        # With probability 1 / w_left in each round, the first upload is uniform over w rounds.
        is_first_upload = ~has_uploaded & (self.rng.random(len(observations)) * rounds_left < 1)
        return np.where(is_first_upload | (rounds_left == 1), nearest_stations, IDLE)
