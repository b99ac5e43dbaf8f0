"""Users that cluster around hot spots."""

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import check_count, check_number, check_positive
from eua_gym.core.coverage import find_coverage
from eua_gym.core.instance import Instance
from eua_gym.generators.uniform import UniformUserGenerator


class HotspotGenerator:
    """Moves a share of the paper's uniform users to hot spots, which differ in every instance.

    Args:
        servers: (n_servers, 3 + R) x, y, radius and capacities. The default is EUA-v0's servers.
        n_users: The number of users per instance.
        n_hotspots: The number of hot spots. Their centers are uniform over the covered area.
        hotspot_share: The probability that a user is in a hot spot.
        spread: The standard deviation of a user's offset from its hot spot, in meters per axis.
    """

    def __init__(
        self,
        servers: ArrayLike | None = None,
        n_users: int = 500,
        n_hotspots: int = 5,
        hotspot_share: float = 0.6,
        spread: float = 100.0,
    ) -> None:
        check_count("n_hotspots", n_hotspots)
        check_number("hotspot_share", hotspot_share, 0, 1)
        check_positive("spread", spread)
        self.uniform = UniformUserGenerator(servers, n_users)
        self.n_hotspots = n_hotspots
        self.hotspot_share = hotspot_share
        self.spread = spread

    def __call__(self, rng: np.random.Generator) -> Instance:
        servers = self.uniform.servers
        users = self.uniform(rng).users.copy()
        centers = users[rng.integers(len(users), size=self.n_hotspots), :2]
        moved_users = np.flatnonzero(rng.random(len(users)) < self.hotspot_share)
        offsets = rng.normal(0, self.spread, (len(moved_users), 2))
        users[moved_users, :2] = rng.choice(centers, len(moved_users)) + offsets
        users.flags.writeable = False
        coverage = find_coverage(users, servers, self.uniform.grid)
        return Instance.from_validated_arrays(users, servers, coverage)
