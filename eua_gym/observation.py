"""The options that define what an agent observes and may do, and the spaces that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces

from edgegym.structs import Array
from edgegym.validation import MAX_VALUE, check_choice, check_count, reject_options
from eua_gym.core.candidates import FEATURE_BOUND
from eua_gym.core.instance import DEMAND_OFFSET, RADIUS_COLUMN

DEFAULT_MAX_CANDIDATES = 16
MAX_CANDIDATES_LIMIT = 1024


@dataclass(frozen=True, kw_only=True)
class ObservationConfig:
    """Env options that change neither the problem nor its objective. None leaves one unset.

    Args:
        observation: "servers" or "candidates".
        max_candidates: K, the rows of the candidate observation.
        cloud: "always" keeps the cloud legal; "last_resort" masks it while a server fits.
        mask: Static envs only. "feasible" masks full servers; "coverage" leaves them legal.
        order: Static envs only. "ascending" by the sum of demands, or "arrival".
        observe_users: Static envs only. Whether the "servers" observation has all users.
        observe_objective: Static envs only. False zeroes the objective's columns of the candidate
            observation, as they are under an objective that is a plain function.
        observe_server_costs: Static envs only. Whether the activation cost then shows the
            instance's server_costs.
        observe_duration: Online envs only. Whether the agent sees how long a user will stay.
    """

    observation: str | None = None
    max_candidates: int | None = None
    cloud: str | None = None
    mask: str | None = None
    order: str | None = None
    observe_users: bool | None = None
    observe_objective: bool | None = None
    observe_server_costs: bool | None = None
    observe_duration: bool | None = None

    def __post_init__(self) -> None:
        choices = {
            "observation": ("servers", "candidates"),
            "cloud": ("always", "last_resort"),
            "mask": ("feasible", "coverage"),
            "order": ("ascending", "arrival"),
            "observe_users": (False, True),
            "observe_objective": (False, True),
            "observe_server_costs": (False, True),
            "observe_duration": (False, True),
        }
        for name, value in self.get_set_options().items():
            if name == "max_candidates":
                check_count(name, value, 1, MAX_CANDIDATES_LIMIT)
            else:
                check_choice(name, value, choices[name])

    @property
    def has_candidates(self) -> bool:
        return self.observation == "candidates"

    def get_set_options(self) -> dict[str, str | int]:
        """Return the options that are not None."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in options.items() if value is not None}

    def fill_unset(self, other: ObservationConfig) -> Self:
        """Return a copy that takes its unset options from other."""
        return replace(self, **(other.get_set_options() | self.get_set_options()))  # type: ignore[arg-type]

    def adapt_to_policy(self, policy: ObservationConfig) -> Self:
        """Return this env's options for a policy: its kind of observation, and its other options
        wherever the env leaves them unset.
        """
        config = self
        if policy.observation not in (None, self.observation or "servers"):
            config = replace(
                self, observation=policy.observation, max_candidates=None, observe_users=None
            )
        return config.fill_unset(policy)

    def resolve_defaults(self, defaults: ObservationConfig, problem_name: str) -> Self:
        """Return a copy with every option of a problem set. Raise for any other option.

        Args:
            defaults: The default of each option that the problem has, beside observation and
                max_candidates.
            problem_name: The problem's name in errors.
        """
        config = self.fill_unset(defaults).fill_unset(ObservationConfig(observation="servers"))
        supported = {"observation", "max_candidates", *defaults.get_set_options()}
        unsupported = {
            name: value for name, value in self.get_set_options().items() if name not in supported
        }
        reject_options(f"in an env of {problem_name}s", **unsupported)
        if config.has_candidates:
            return config.fill_unset(ObservationConfig(max_candidates=DEFAULT_MAX_CANDIDATES))
        reject_options('with observation="servers"', max_candidates=self.max_candidates)
        return config


class Bounds(NamedTuple):
    """Bounds on x, y, radius and the resources, for users and servers alike."""

    low: np.ndarray  # (3 + R,)
    high: np.ndarray  # (3 + R,)

    @classmethod
    def create_widest(cls, n_columns: int) -> Self:
        """Return bounds that hold for every valid problem."""
        low = np.zeros(n_columns)
        low[:DEMAND_OFFSET] = -MAX_VALUE
        return cls(low, np.full(n_columns, MAX_VALUE))

    def contains_rows(self, users: np.ndarray, servers: np.ndarray) -> bool:
        """Return whether users (n, 2 + R) and servers (m, 3 + R) lie within the bounds."""
        rows = np.concatenate([np.insert(users, RADIUS_COLUMN, 0, axis=1), servers])
        return bool((rows >= self.low).all() and (rows <= self.high).all())

    def drop_radius(self) -> Bounds:
        return Bounds(np.delete(self.low, RADIUS_COLUMN), np.delete(self.high, RADIUS_COLUMN))

    def append_flag(self) -> Bounds:
        return Bounds(np.append(self.low, 0), np.append(self.high, 1))

    def create_box(self, *leading_shape: int) -> spaces.Box:
        """Return a float32 box whose last axis has these bounds."""
        shape = (*leading_shape, len(self.low))
        low = np.full(shape, self.low, np.float32)
        high = np.full(shape, self.high, np.float32)
        return spaces.Box(low, high)


def create_server_spaces(n_servers: int, bounds: Bounds) -> dict[str, spaces.Space]:
    """Return the spaces that observation="servers" has in every problem."""
    return {
        "user": bounds.drop_radius().create_box(),
        "servers": bounds.append_flag().create_box(n_servers),
        "action_mask": spaces.MultiBinary(n_servers + 1),
    }


def create_candidate_spaces(
    n_candidates: int, n_features: int, n_context: int
) -> dict[str, spaces.Space]:
    """Return the spaces of observation="candidates"."""
    bound = FEATURE_BOUND
    return {
        "candidates": spaces.Box(-bound, bound, (n_candidates, n_features), np.float32),
        "context": spaces.Box(-bound, bound, (n_context,), np.float32),
        "action_mask": spaces.MultiBinary(n_candidates + 1),
    }


def drop_appended_columns(
    observation: Mapping[str, Array], column_count: int | None
) -> dict[str, Array]:
    """Return observation with a view of the first column_count columns of its candidates.

    Releases only append columns, so these are the inputs of a policy that an earlier one trained.
    """
    if column_count is None or "candidates" not in observation:
        return dict(observation)
    return {**observation, "candidates": observation["candidates"][..., :column_count]}
