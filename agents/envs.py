"""Makes the env that a caller of evaluate or of a trainer names by its id."""

import inspect
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import gymnasium

STATION_IDS = ("station", "station_gym/StationAssignment-v0")


def make_env(env_id: str, **options: Any) -> gymnasium.Env:
    """Return gymnasium.make(env_id, **options), which must be an EUA env, with its wrappers."""
    import gymnasium

    from eua_gym.env import SimulatorEnv

    if not isinstance(env_id, str):
        raise ValueError(
            f"env must be a registered id, got {env_id!r}; agents.run_episode takes an env object"
        )
    try:
        env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.Error as error:
        raise ValueError(f"env {env_id!r} is not registered: {error}") from None
    except TypeError:
        if unknown := _find_unknown_options(env_id, set(options)):
            raise ValueError(f"bad option for {env_id}: it has no {unknown[0]!r}") from None
        raise
    if not isinstance(env.unwrapped, SimulatorEnv):
        raise ValueError(f"env {env_id!r} must be an EUA env or 'station', got {env.unwrapped}")
    return env


def _find_unknown_options(env_id: str, names: set[str]) -> list[str]:
    """Return the names that neither gymnasium.make nor the id's entry point has as a parameter."""
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    spec = gymnasium.registry.get(env_id.rpartition(":")[2])
    if spec is None or spec.entry_point is None:
        return []
    creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    parameters = inspect.signature(creator).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return sorted(names - parameters.keys() - inspect.signature(gymnasium.make).parameters.keys())
