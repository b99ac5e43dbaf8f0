"""Helpers for the tests that compare observation columns with values derived by hand."""

from itertools import combinations

import numpy as np


def saturate(value, scale):
    """Map a count or ratio into (-2, 2), as the observation does: 0 to 0, and scale to 1."""
    return 2 * value / (scale + abs(value))


def saturate_each(values, scale):
    return [saturate(value, scale) for value in values]


def step_to_server(env, server):
    """Assign the current user to a server, or to the cloud if server is -1. Return step's tuple."""
    if server == -1:
        return env.step(env.action_space.n - 1)
    if "candidates" in env.observation_space.spaces:
        return env.step(env.unwrapped.candidate_servers.tolist().index(server))
    return env.step(server)


def assert_complete_and_distinct(expected, fields):
    """Assert that each field has nonzero expected values, unlike those of any other field."""
    assert set(expected) == {field.name for field in fields}
    for name, values in expected.items():
        assert np.any(values), f"{name} is 0"
    for first, second in combinations(expected, 2):
        assert not np.allclose(expected[first], expected[second], atol=1e-3), (first, second)
