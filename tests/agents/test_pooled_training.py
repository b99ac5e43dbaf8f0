"""Training with a problem pool, against a generator that picks from the same problems."""

from dataclasses import replace

import pytest
import torch

from edgegym.pools import sample_pool
from tests.agents.training_cases import CONFIGS, compute_gradient
from tests.eua_gym.test_pool import count_served

CPU = torch.device("cpu")
POOL_SIZE = 3
ONLINE = replace(CONFIGS["mlp"], env="EUA-Online-v0", env_options={"n_slots": 12})
CASES = {
    "dsam": CONFIGS["dsam"],
    "mlp": CONFIGS["mlp"],
    "scst": replace(CONFIGS["mlp"], baseline="scst"),
    "online": ONLINE,
    "online function": replace(ONLINE, objective=count_served),
}


@pytest.mark.parametrize("name", CASES)
def test_pool_gives_the_gradient_of_its_problems(name):
    config = replace(CASES[name], batch_size=5, seed=2)
    pool = sample_pool(config.make_simulator().sample_problem, config.seed, range(POOL_SIZE))
    plain = replace(
        config, n_users=None, env_options={}, generator=lambda rng: pool[rng.integers(POOL_SIZE)]
    )
    actual = compute_gradient(replace(config, problem_pool=POOL_SIZE), CPU)
    assert actual.any()
    torch.testing.assert_close(actual, compute_gradient(plain, CPU))


def test_a_pool_beyond_the_size_limit_is_refused_before_it_is_sampled():
    with pytest.raises(ValueError, match="problem_pool=1,000,000 requires"):
        replace(CONFIGS["mlp"], n_users=500, problem_pool=10**6).resolve_defaults(CPU)
