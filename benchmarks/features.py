"""mlp with and without a feature that decides each user's value."""

import tempfile
from functools import partial

import numpy as np

import agents
from benchmarks.harness import format_mean, print_result, run_sections
from eua_gym import Instance, UniformUserGenerator

USER_COUNT = 100
SERVER_COUNT = 6
FEES = (5.0, 20.0, 100.0)
TRAINING_STEPS = 300
TEST_INSTANCE_COUNT = 200


class Subscribers(Instance):
    """The objective reads fees, whether or not they are also features."""

    fees: np.ndarray


def sample_subscribers(rng: np.random.Generator, has_features: bool) -> Subscribers:
    """About half of the users fit."""
    sites = np.column_stack([rng.uniform(0, 400, (SERVER_COUNT, 2)), np.full(SERVER_COUNT, 150)])
    servers = np.column_stack([sites, rng.uniform(20, 40, (SERVER_COUNT, 4))])
    users = UniformUserGenerator(servers, USER_COUNT)(rng).users
    fees = rng.choice(FEES, USER_COUNT)
    instance = Subscribers(users, servers, user_features=fees[:, None] if has_features else None)
    instance.fees = fees
    return instance


def compute_revenue_share(instance: Subscribers, allocation: np.ndarray) -> float:
    return instance.fees[allocation >= 0].sum() / instance.fees.sum()


def train_and_compare() -> None:
    """the percentage of all fees that is earned, on the same 200 instances"""
    for has_features in (False, True):
        problem = {
            "generator": partial(sample_subscribers, has_features=has_features),
            "objective": compute_revenue_share,
        }
        with tempfile.TemporaryDirectory() as directory:
            run = agents.train_policy(
                "mlp", steps=TRAINING_STEPS, out=directory, progress=False, **problem
            )
            entries = {f"mlp {'with' if has_features else 'without'} the feature": str(run)}
            entries |= {} if has_features else {"mcf": "mcf", "marginal-gain": "marginal-gain"}
            rows = agents.evaluate(
                entries, instances=TEST_INSTANCE_COUNT, progress=False, **problem
            ).rows  # type: ignore[arg-type]
        for name, group in rows.groupby("agent", sort=False):
            print_result(str(name), format_mean(group["reward"]))


if __name__ == "__main__":
    run_sections(__doc__, train_and_compare)
