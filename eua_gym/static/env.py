"""EUA-v0 and EUA-Melbourne-v0."""

from collections.abc import Sequence

import numpy as np

from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective
from eua_gym.env import SimulatorEnv
from eua_gym.generators.scenario import InstanceGenerator, Scenario, TableSource
from eua_gym.observation import ObservationConfig
from eua_gym.static.simulator import StaticSimulator
from eua_gym.vector import SimulatorVectorEnv


class EUAEnv(SimulatorEnv):
    """Static edge user allocation. One step allocates one user.

    Args:
        city: "builtin" or "melbourne": the sites of generated servers.
        n_users: The number of generated users. The default is 500.
        server_fraction: The fraction of the city's width whose sites are kept. The default is 0.5.
        capacity_mean: The mean of generated capacities. The default is 35.
        servers: A file, or an (n_servers, 3 + R) array of x, y, radius (meters) and capacities.
        users: A file, or an (n_users, 2 + R) array of x, y (meters) and demands.
        instance: An instance to play at every reset.
        generator: A function from a NumPy Generator to an instance, called at every reset.
        radius: Meters, for a servers file without a radius column.
        capacity: One number or one per resource, for the columns that a servers file lacks.
        demand: The same for a users file.
        objective: A LinearObjective, or any function (instance, allocation) -> float. The default
            is the paper's R.
        utilization_weight: The weight of utilization in R. The default is 0.5.
        reward: "terminal" pays the objective at the last step; "dense" pays each step's change.
        observation: "servers" (the default) for the table of all servers, or "candidates" for the
            features of the servers that cover the user.
        max_candidates: K, the rows of the candidate observation. The default is 16.
        cloud: "always" keeps the cloud legal; "last_resort" masks it while a server fits. The
            default is "last_resort" with candidates and the paper's R, else "always".
        mask: "feasible" (the default) masks full servers; "coverage" leaves them legal, as the
            paper does.
        order: "ascending" (the default) by the sum of demands, or "arrival".
        observe_users: Whether to add all users to the "servers" observation.
        render_mode: None, "rgb_array" or "human".
    """

    simulator: StaticSimulator

    def __init__(
        self,
        *,
        city: str = "builtin",
        n_users: int | None = None,
        server_fraction: float | None = None,
        capacity_mean: float | None = None,
        servers: TableSource | None = None,
        users: TableSource | None = None,
        instance: Instance | None = None,
        generator: InstanceGenerator | None = None,
        radius: float | None = None,
        capacity: float | Sequence[float] | None = None,
        demand: float | Sequence[float] | None = None,
        objective: Objective | None = None,
        utilization_weight: float | None = None,
        reward: str = "terminal",
        observation: str | None = None,
        max_candidates: int | None = None,
        cloud: str | None = None,
        mask: str | None = None,
        order: str | None = None,
        observe_users: bool | None = None,
        render_mode: str | None = None,
    ) -> None:
        scenario = Scenario(
            city,
            n_users=n_users,
            server_fraction=server_fraction,
            capacity_mean=capacity_mean,
            servers=servers,
            users=users,
            instance=instance,
            generator=generator,
            radius=radius,
            capacity=capacity,
            demand=demand,
        )
        observation_options = ObservationConfig(
            observation=observation,
            max_candidates=max_candidates,
            cloud=cloud,
            mask=mask,
            order=order,
            observe_users=observe_users,
        )
        simulator = StaticSimulator(
            scenario, observation_options, objective, utilization_weight, reward
        )
        super().__init__(simulator, render_mode)

    @property
    def instance(self) -> Instance:
        """The running episode's instance."""
        return self.simulator.get_problem(0)

    @property
    def order(self) -> np.ndarray:
        """(n_users,) the row of instance.users that each step allocates."""
        return self.simulator.get_order(0)


class EUAVectorEnv(SimulatorVectorEnv):
    """The vector form of EUAEnv, which gymnasium.make_vec returns."""

    env_type = EUAEnv

    @property
    def instances(self) -> list[Instance]:
        """The instance of each env."""
        return list(self.get_attr("instance"))
