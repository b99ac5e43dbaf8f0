"""What the offline references share: they see the whole trace, and need a linear score."""

import numpy as np

from eua_gym import Trace
from eua_gym.online.function_simulator import FunctionSimulator
from eua_gym.online.objective import CostField, OnlineObjective
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator


def validate_simulator(agent_name: str, simulator: Simulator) -> OnlineSimulator:
    """Return simulator, or raise ValueError unless it is online with a linear score."""
    if not isinstance(simulator, OnlineSimulator):
        raise ValueError(
            f"{agent_name} plays traces in an online env, not {simulator.problem_name}s"
        )
    if isinstance(simulator, FunctionSimulator):
        raise ValueError(f"{agent_name} cannot optimize an objective that is a function")
    if not simulator.objective.is_linear:
        raise ValueError(f"{agent_name} cannot optimize experience_weight or utilization_weight")
    return simulator


def get_value_scale(trace: Trace, objective: OnlineObjective) -> float:
    """Return the positive unit of the values in a solver, whose tolerances are absolute."""
    # Without a value, only the rejection cost makes it worthwhile to serve a user.
    return objective.user_value or objective.get_costs(trace).item(CostField.REJECTION) or 1.0


def compute_trivial_bound(trace: Trace, user_values: np.ndarray) -> float:
    """Return the score if every user, of user_values (n_users,), were served at no cost."""
    return float(user_values.clip(min=0) @ trace.durations / trace.durations.sum())
