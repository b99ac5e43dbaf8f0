"""Scripted station policies, each from a client's own observation."""

from collections.abc import Mapping

import numpy as np

from agents.seeds import Stream, make_rng
from edgegym.validation import check_choice, check_count
from station_gym.observation import Field, get_distances, get_last_station_flags

Observations = Mapping[str, Mapping[str, np.ndarray]]


def stack_observations(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, size) observations and (n, m + 1) masks."""
    try:
        rows = [one["observation"] for one in observations.values()]
        masks = [one["action_mask"] for one in observations.values()]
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

    def __init__(self, seed: int = 0) -> None:
        check_count("seed", seed, 0)
        self.seed = seed
        ArrayAgent.reset(self)

    def reset(self, episode: int | None = None) -> None:
        """Start an episode with a new random stream.

        Args:
            episode: An index that selects the stream. The default is the previous index plus one.
        """
        self.episode: int = getattr(self, "episode", -1) + 1 if episode is None else episode
        self.rng = make_rng(Stream.DECISIONS, self.seed, *([self.episode] if self.episode else []))

    def act(self, observations: Observations) -> dict[str, int]:
        """Return an action for each client.

        Args:
            observations: The parallel env's observations.
        """
        if not observations:
            return {}
        return dict(
            zip(observations, self.decide(*stack_observations(observations)).tolist(), strict=True)
        )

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
            return (masks * (1 + self.rng.random(masks.shape))).argmax(axis=1)
        if self.name == "always":
            return select_nearest_station(observations, masks)
        left, has_uploaded = (
            observations[:, Field.LEFT],
            get_last_station_flags(observations).any(axis=1),
        )
        first_upload = ~has_uploaded & (self.rng.random(len(observations)) * left < 1)
        return select_nearest_station(observations, masks) * (first_upload | (left == 1))
