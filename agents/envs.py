"""Makes the env that a caller of evaluate or of a trainer names by its id."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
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

    spec = gymnasium.registry.get(env_id.rpartition(":")[2])
    if spec is None or spec.entry_point is None:
        return []
    parameters = inspect.signature(_load_entry_point(spec.entry_point)).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return sorted(names - parameters.keys() - inspect.signature(gymnasium.make).parameters.keys())


class EnvFactory:
    """Makes envs of a registered id, also in a process that lacks the registration.

    It holds the entry points as objects, which joblib can send even if __main__ defines them.
    """

    def __init__(self, env_id: str) -> None:
        import gymnasium

        self.spec = gymnasium.spec(env_id)
        self._creator = _load_entry_point(self.spec.entry_point)
        self._wrappers = [
            partial(_load_entry_point(wrapper.entry_point), **wrapper.kwargs or {})
            for wrapper in self.spec.additional_wrappers
        ]

    def make_env(self, options: Mapping[str, Any], omitted: Collection[str] = ()) -> gymnasium.Env:
        """Return gymnasium.make(env_id, **options), without the registered options in omitted."""
        import gymnasium

        kwargs = {name: value for name, value in self.spec.kwargs.items() if name not in omitted}
        spec = replace(self.spec, entry_point=self._creator, kwargs=kwargs, additional_wrappers=())
        env = gymnasium.make(spec, disable_env_checker=True, **options)
        # As in gymnasium.make, the entry point itself may have applied the first wrappers.
        applied_count = len(env.spec.additional_wrappers) if self._wrappers and env.spec else 0
        for wrap in self._wrappers[applied_count:]:
            env = wrap(env=env)
        return env


def _load_entry_point(entry_point: object) -> Callable[..., Any]:
    from gymnasium.envs.registration import load_env_creator

    return entry_point if callable(entry_point) else load_env_creator(str(entry_point))
