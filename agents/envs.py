"""Creates simulators from registered env ids."""

from typing import Any

STATION_IDS = ("station", "station_gym/StationAssignment-v0")
# The options that select an EUA env's instances or traces.
PROBLEM_OPTIONS = frozenset(
    (
        *("n_users", "server_fraction", "capacity_mean", "servers", "users", "instance", "trace"),
        *("generator", "radius", "capacity", "demand", "n_slots", "mean_duration", "speed_range"),
        *("city", "mobile"),
    )
)
# The options that change what an agent observes, and not the problem or its objective.
OBSERVATION_OPTIONS = frozenset(
    ("observation", "max_candidates", "cloud", "mask", "order", "observe_users", "observe_duration")
)


def make_simulator(env_id: str, **options: Any) -> Any:
    """Return the simulator of gymnasium.make(env_id, **options)."""
    import gymnasium

    from eua_gym.env import SimulatorEnv

    try:
        env = gymnasium.make(env_id, disable_env_checker=True, **options)
    except gymnasium.error.Error as error:
        raise ValueError(f"env {env_id!r} is not registered: {error}") from None
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise ValueError(f"bad option for {env_id}: {str(error).split(' was raised')[0]}") from None
    if not isinstance(env.unwrapped, SimulatorEnv):
        raise ValueError(f"env {env_id!r} must be an EUA env or 'station', got {env.unwrapped}")
    return env.unwrapped.simulator


def make_simulator_for(problem: Any, env_options: dict[str, Any]) -> Any:
    """Return a simulator whose spaces fit an Instance or a Trace."""
    from eua_gym import Instance

    if isinstance(problem, Instance):
        return make_simulator("EUA-v0", instance=problem, **env_options)
    return make_simulator("EUA-Online-v0", trace=problem, **env_options)
