"""Every observation column of EUA-v0, against values derived by hand.

Users 0 and 1 go to the servers FULL and ACTIVE. The observation is that of user 2, at CENTER.
"""

import gymnasium
import numpy as np
import pytest

from eua_gym import CandidateField, ContextField, Instance, LinearObjective
from tests.eua_gym.column_checks import (
    assert_complete_and_distinct,
    saturate,
    saturate_each,
    step_to_server,
)

FULL = 0
IDLE = 1
ACTIVE = 2
SERVERS = [  # x, y, radius and two capacities. The mean capacities are (10, 25).
    [200, 90, 40, 2, 8],  # FULL, 10 m from CENTER
    [140, 100, 80, 10, 40],  # IDLE, 60 m from CENTER
    [230, 140, 100, 20, 37],  # ACTIVE, 50 m from CENTER
    [1200, 100, 50, 8, 15],  # It covers only FAR.
]
SERVER_COSTS = [1, 7, 4, 2]
CENTER = (200, 100)  # Covered by FULL, IDLE and ACTIVE.
BOTH = (170, 140)  # Covered by IDLE and ACTIVE.
ONLY_IDLE = (80, 100)
ONLY_ACTIVE = (230, 220)
FAR = (1200, 110)
USERS = [  # x, y and two demands, in ascending order of their sum.
    [*CENTER, 1, 1],
    [*ONLY_ACTIVE, 1, 2],
    [*CENTER, 2, 3],
    [*BOTH, 3, 3],
    # The medium users, with the mean demands (3, 6).
    [*ONLY_ACTIVE, 3, 4],
    [*CENTER, 2, 6],
    [*BOTH, 4, 5],
    [*FAR, 3, 9],
    # The large users, with the mean demands (6, 9).
    [*ONLY_IDLE, 5, 8],
    [*CENTER, 6, 8],
    [*ONLY_IDLE, 7, 8],
    [*BOTH, 6, 12],
]
# A user's value is its first demand.
OBJECTIVE = LinearObjective(lambda instance: instance.users[:, 2], distance_cost=0.02)
MEAN_VALUE = (1 + 1 + 2 + 3 + 4 * 3 + 4 * 6) / 12

# The residual capacities before and after the assignment of the demands (2, 3):
#            before     after      medium users that fit   large users that fit
#   ACTIVE   (19, 35)   (17, 32)   5, then 5               3, then 17/6
#   IDLE     (10, 40)   (8, 37)    3, then 2               1, then 8/6
# The later demand in large users: each user's largest ratio to (6, 9), over its server count.
SHARED_LATER_DEMAND = (3 / 6 + 4 / 6 + 12 / 9) / 2 + (6 / 9 + 6 / 6) / 3
ACTIVE_LATER_DEMAND = SHARED_LATER_DEMAND + 3 / 6
IDLE_LATER_DEMAND = SHARED_LATER_DEMAND + 8 / 9 + 7 / 6

# The rows are ACTIVE, IDLE and FULL.
EXPECTED_CANDIDATES = {
    "COVERS": [1, 1, 1],
    "FEASIBLE": [1, 1, 0],
    "ACTIVE": [1, 0, 1],
    "DISTANCE": [50 / 100, 60 / 80, 10 / 40],
    "MAX_UTILIZATION": [3 / 20, 2 / 10, 0],
    "MEAN_UTILIZATION": [(3 / 20 + 5 / 37) / 2, (2 / 10 + 3 / 40) / 2, 0],
    "SERVER_SIZE": saturate_each([(20 / 10 + 37 / 25) / 2, (10 / 10 + 40 / 25) / 2, 0], 1),
    "MEDIUM_COUNT": saturate_each([5, 2, 0], 4),
    "LARGE_COUNT": saturate_each([2, 1, 0], 2),
    "MEDIUM_COUNT_LOSS": [(5 - 5) / 2, (3 - 2) / 2, 0],  # In units of two users.
    "LARGE_COUNT_LOSS": [3 - 2, 1 - 1, 0],
    "LARGE_REMAINDER": [17 / 6 - 2, 8 / 6 - 1, 0],
    "ACTIVATION_COST": saturate_each([0, 7 / MEAN_VALUE, 0], 4),
    "DISTANCE_COST": saturate_each([0.02 * 50 / MEAN_VALUE, 0.02 * 60 / MEAN_VALUE, 0], 1),
    "LATER_SMALL": saturate_each([1 / 2, 1 / 2, 0], 2),
    "LATER_MEDIUM": saturate_each([1 + 1 / 3 + 1 / 2, 1 / 3 + 1 / 2, 0], 2),
    "LATER_LARGE": saturate_each([1 / 3 + 1 / 2, 1 + 1 / 3 + 1 + 1 / 2, 0], 2),
    "LATER_COUNT": saturate_each([6, 7, 0], 8),
    "LATER_EXCLUSIVE": saturate_each([1 + 3 / 2**2 + 2 / 3**2, 2 + 3 / 2**2 + 2 / 3**2, 0], 2),
    "SURPLUS": saturate_each([17 / 6 - ACTIVE_LATER_DEMAND, 8 / 6 - IDLE_LATER_DEMAND, 0], 2),
}
# The values are those with OBJECTIVE, and with utilization_weight=0.3.
EXPECTED_CONTEXT = {
    "PROGRESS": [2 / 12] * 2,
    "USER_SIZE": [saturate(max(2 / 3, 3 / 6), 1)] * 2,
    "USER_VALUE": [saturate(2 / MEAN_VALUE, 1), 1],
    "FEASIBLE_COUNT": [saturate(2, 2)] * 2,
    "ACTIVE_FEASIBLE_COUNT": [saturate(1, 2)] * 2,
    "SERVERS_USED": [2 / 4] * 2,
    "UTILIZATION": [((1 + 1) / (2 + 20) + (1 + 2) / (8 + 37)) / 2] * 2,
    "UTILIZATION_WEIGHT": [0, 0.3],
}


def observe_third_user(users=USERS[::-1], **options):
    """Return the env and its observation. By default the env must sort the users."""
    env = gymnasium.make("EUA-v0", instance=Instance(users, SERVERS, SERVER_COSTS), **options)
    env.reset()
    step_to_server(env, FULL)
    observation, *_ = step_to_server(env, ACTIVE)
    return env, observation


def test_every_field_has_its_own_expected_values():
    assert_complete_and_distinct(EXPECTED_CANDIDATES, CandidateField)
    assert_complete_and_distinct(EXPECTED_CONTEXT, ContextField)


def test_candidate_rows_and_mask():
    env, observation = observe_third_user(observation="candidates", max_candidates=4)
    assert observation.keys() == {"candidates", "context", "action_mask"}
    assert observation["candidates"].shape == (4, len(CandidateField))
    assert observation["context"].shape == (len(ContextField),)
    assert env.unwrapped.candidate_servers.tolist() == [ACTIVE, IDLE, FULL, -1]
    assert observation["action_mask"].tolist() == [1, 1, 0, 0, 0]
    assert not observation["candidates"][3].any()


@pytest.mark.parametrize("field", CandidateField, ids=lambda field: field.name)
def test_candidate_column(field):
    _, observation = observe_third_user(observation="candidates", objective=OBJECTIVE)
    column = observation["candidates"][:3, field]
    assert column.tolist() == pytest.approx(EXPECTED_CANDIDATES[field.name], abs=1e-6)


@pytest.mark.parametrize("field", ContextField, ids=lambda field: field.name)
def test_context_element(field):
    values = []
    for options in ({"objective": OBJECTIVE}, {"utilization_weight": 0.3}):
        _, observation = observe_third_user(observation="candidates", **options)
        values.append(observation["context"][field])
    assert values == pytest.approx(EXPECTED_CONTEXT[field.name], abs=1e-6)


def test_arrival_order_uses_only_the_users_so_far():
    _, observation = observe_third_user(USERS, observation="candidates", order="arrival")
    rows = observation["candidates"][:2]
    # A medium user has the mean demands so far, (4/3, 2), and a large one the maxima, (2, 3).
    medium_counts = [17 * 3 // 4, 8 * 3 // 4]
    large_counts = [17 // 2, 8 // 2]
    assert rows[:, CandidateField.MEDIUM_COUNT] == pytest.approx(saturate_each(medium_counts, 4))
    assert rows[:, CandidateField.LARGE_COUNT] == pytest.approx(saturate_each(large_counts, 2))
    assert observation["context"][ContextField.USER_SIZE] == pytest.approx(saturate(3 / 2, 1))
    assert not rows[:, CandidateField.LATER_SMALL : CandidateField.SURPLUS + 1].any()


def test_servers_observation():
    _, observation = observe_third_user(observe_users=True)
    expected = {
        "user": [*CENTER, 2, 3],
        "servers": [
            [200, 90, 40, 2 - 1, 8 - 1, 1],
            [140, 100, 80, 10, 40, 0],
            [230, 140, 100, 20 - 1, 37 - 2, 1],
            [1200, 100, 50, 8, 15, 0],
        ],
        "action_mask": [0, 1, 1, 0, 1],
        "users": np.column_stack([USERS, [0, 0] + [1] * 10]).tolist(),
    }
    assert {key: values.tolist() for key, values in observation.items()} == expected
