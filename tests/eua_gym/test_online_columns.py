"""Every observation column and score term of the online envs, against values derived by hand.

    user   demands   slots     covered on arrival by   assigned to
    0      (2, 4)    0 to 9    AHEAD                   AHEAD, 50 m away
    1      (2, 2)    0 to 1    BEHIND                  BEHIND, 60 m away
    2      (3, 6)    1 to 6    BEHIND                  BEHIND, 60 m away
    3      (4, 4)    2 to 10   all five servers        START, 0 m away
    4      (1, 3)    3 to 7    AHEAD and IDLE          AHEAD, 50 m away
    5      (6, 5)    3 to 6    none                    the cloud

User 3 moves 10 m a slot, and leaves the range of START in slot 4, at (200, 100). The observation
is that of its migration.
"""

import gymnasium
import numpy as np
import pytest

from eua_gym import CLOUD, CandidateField, OnlineCandidateField, OnlineContextField, Trace
from tests.eua_gym.column_checks import (
    assert_complete_and_distinct,
    saturate,
    saturate_each,
    step_to_server,
)

FULL = 0
IDLE = 1
BEHIND = 2
AHEAD = 3
START = 4
SERVERS = [  # x, y, radius and two capacities. The mean capacities are (16, 20).
    [192, 106, 40, 1, 9],  # FULL, 10 m from user 3 in slot 4
    [264, 52, 100, 40, 27],  # IDLE, 80 m away, at a right angle to the direction of movement
    [164, 52, 80, 15, 24],  # BEHIND, 60 m away, against that direction
    [230, 140, 100, 20, 30],  # AHEAD, 50 m away, in that direction
    [188, 84, 15, 4, 10],  # START, 20 m away
]
TRACE = Trace(
    users=[
        [260, 180, 2, 4],
        [128, 4, 2, 2],
        [128, 4, 3, 6],
        [188, 84, 4, 4],
        [270, 110, 1, 3],
        [900, 900, 6, 5],
    ],
    servers=SERVERS,
    arrivals=[0, 0, 1, 2, 3, 3],
    durations=[10, 2, 6, 9, 5, 4],
    server_costs=[1, 6, 3, 2, 8],  # The mean is 4.
    paths=[None, None, None, [[2, 188, 84], [12, 248, 164]], None, None],
    n_slots=12,
)
ARRIVAL_DECISIONS = [AHEAD, BEHIND, BEHIND, START, AHEAD, CLOUD]
COSTS = {"user_value": 1.25, "migration_cost": 2, "distance_cost": 0.01}
USER_SLOT_COUNT = 10 + 2 + 6 + 9 + 5 + 4
SHARED_FIELDS = [field for field in CandidateField if field < min(OnlineCandidateField)]
CANDIDATE_FIELDS = [*SHARED_FIELDS, *OnlineCandidateField]

# The user-slots of slots 0 to 3 per departure, with a prior of 4 sessions of 30 slots.
MEAN_DURATION = (2 + 3 + 3 + 5 + 4 * 30) / (1 + 4)
# The weight of an event in each of slots 0 to 4, in the "recent" columns. Their window is 20 slots.
RECENCY = [0.95**4, 0.95**3, 0.95**2, 0.95, 1]
# An arrival's largest ratio to the mean demands up to it, over its server count, times its weight.
RECENT_DEMANDS = [
    1 * RECENCY[0],
    2 / 2 * RECENCY[0],
    6 / 4 * RECENCY[1],
    4 / (11 / 4) / 5 * RECENCY[2],
    3 / (19 / 5) / 2 * RECENCY[3],
]
# Little's law gives the expected load. The capacity counts a large user as two, plus 1.
RECENT_LOADS = np.multiply(
    [
        RECENT_DEMANDS[0] + RECENT_DEMANDS[3] + RECENT_DEMANDS[4],
        RECENT_DEMANDS[1] + RECENT_DEMANDS[2] + RECENT_DEMANDS[3],
        RECENT_DEMANDS[3] + RECENT_DEMANDS[4],
        0,
    ],
    MEAN_DURATION / 20,
)
USER_CAPACITIES = [2 + 1 + 2 * 13 / 6, 1 + 1 + 2 * 8 / 6, 0 + 1 + 2 * 23 / 6, 1]

# A medium user has the mean demands so far, (3, 4), and a large one the maxima, (6, 6).
# The residual capacities before and after the assignment of the demands (4, 4):
#            before     after      medium users that fit   large users that fit
#   AHEAD    (17, 23)   (13, 19)   5, then 4               2, then 13/6
#   BEHIND   (12, 18)   (8, 14)    4, then 2               2, then 8/6
#   IDLE     (40, 27)   (36, 23)   6, then 5               4, then 23/6
# In each list below, the rows are AHEAD, BEHIND, IDLE and FULL.
USER_COUNTS = saturate_each([2, 1, 0, 0], 4)
# At a right angle, the user leaves after 60 m, as 60² + 80² = 100².
DWELL_TIMES = saturate_each([(100 + 50) / 10, (80 - 60) / 10, 60 / 10, 0], 8)
# The user stays for 7 more slots, and the servers are busy for 6, 3 and 0.
EXTENSION_COSTS = saturate_each([2 * (7 - 6), 3 * (7 - 3), 6 * 7, 0], 4 * MEAN_DURATION / 2)
# The user's value, less the distance cost and the migration cost per slot on the server. That is
# the 7 slots of its stay on AHEAD, and the dwell times on the others.
NET_VALUES = [1.25 - 0.5 - 2 / 7, 1.25 - 0.6 - 2 / 2, 1.25 - 0.8 - 2 / 6, 0]
ARRIVAL_RATES = np.array([3 - 1, 3 - 1, 2 - 1, 0]) / 5
# Arrivals stay for 7 slots, at a mean distance of two thirds of the radius. All of them fit.
FORECAST_VALUES = ARRIVAL_RATES * 7 * (1.25 - 0.01 * 2 / 3 * np.array([100, 80, 100, 0]))
# The distances in the first, the middle and the last of the 7, 2 and 6 slots on the server.
PATH_DISTANCES = np.array([[50, 20, 10], [60, 65, 70], [80, np.hypot(80, 25), np.hypot(80, 50)]])
PATH_VALUES = 1.25 - 0.01 * PATH_DISTANCES @ [1 / 6, 4 / 6, 1 / 6] - [2 / 7, 2 / 2, 2 / 6]


def compute_busy_profits(arrival_shares):
    """A later user moves 10 m a slot, so it pays the migration cost of 2 for each chord."""
    radii = np.array([100, 80, 100])
    later_values = 1.25 - 0.01 * 2 / 3 * radii - 2 * 10 / (np.pi / 2 * radii)
    loads = ARRIVAL_RATES[:3] * 7 * arrival_shares
    # In an M/M/∞ queue, a busy period has e^load users, and lasts (e^load − 1) / load stays.
    total_values = PATH_VALUES + later_values * np.expm1(loads)
    return [*(total_values / (np.expm1(loads) / loads) - [2, 3, 6]), 0]


def compute_leads(values):
    """AHEAD is the best active server in each column, and is itself compared with BEHIND."""
    ahead, behind, idle, _ = values
    return saturate_each([ahead - behind, behind - ahead, idle - ahead, 0], 0.5)


EXPECTED_CANDIDATES = {
    "COVERS": [1, 1, 1, 1],
    "FEASIBLE": [1, 1, 1, 0],
    "ACTIVE": [1, 1, 0, 0],
    "DISTANCE": [50 / 100, 60 / 80, 80 / 100, 10 / 40],
    "MAX_UTILIZATION": [11 / 30, 7 / 15, 4 / 27, 0],
    "MEAN_UTILIZATION": [
        (7 / 20 + 11 / 30) / 2,
        (7 / 15 + 10 / 24) / 2,
        (4 / 40 + 4 / 27) / 2,
        0,
    ],
    "SERVER_SIZE": saturate_each(
        [(20 / 16 + 30 / 20) / 2, (15 / 16 + 24 / 20) / 2, (40 / 16 + 27 / 20) / 2, 0], 1
    ),
    "MEDIUM_COUNT": saturate_each([4, 2, 5, 0], 4),
    "LARGE_COUNT": saturate_each([2, 1, 3, 0], 2),
    "MEDIUM_COUNT_LOSS": [(5 - 4) / 2, (4 - 2) / 2, (6 - 5) / 2, 0],  # In units of two users.
    "LARGE_COUNT_LOSS": [2 - 2, 2 - 1, 4 - 3, 0],
    "LARGE_REMAINDER": [13 / 6 - 2, 8 / 6 - 1, 23 / 6 - 3, 0],
    "ACTIVATION_COST": saturate_each([0, 0, 6 / 1.25, 0], 4),
    "DISTANCE_COST": saturate_each([0.01 * 50, 0.01 * 60, 0.01 * 80, 0], 1.25),
    "USER_COUNT": USER_COUNTS,
    "USER_COUNT_LEAD": compute_leads(USER_COUNTS),
    "OTHER_ROOM": saturate_each([1, 2, max(2, 1), 0], 2),
    # The prior is one more arrival per server, and a typical arrival has 3 covering servers.
    "COVERAGE_RATE": saturate_each([3 + 3, 3 + 3, 2 + 3, 0], 3 * (6 / 5 + 1)),
    "DEMAND_RATE": saturate_each(
        [1 + 1 / 5 + 1 / 2 + 1, 1 + 1 + 1 / 5 + 1, 1 / 5 + 1 / 2 + 1, 0], 6 / 5 + 1
    ),
    "RECENT_DEMAND": saturate_each(RECENT_LOADS / USER_CAPACITIES, 1),
    # Users 0 and 4 had no other active server than AHEAD, and users 1 and 2 none but BEHIND.
    "RECENT_EXCLUSIVE": saturate_each([RECENCY[0] + RECENCY[3], RECENCY[0] + RECENCY[1], 0, 0], 4),
    "IDLE_AGE": saturate_each([4 - 3, 4 - 1, 4 - 0, 0], MEAN_DURATION / 4),
    "DWELL_TIME": DWELL_TIMES,
    "DWELL_LEAD": compute_leads(DWELL_TIMES),
    "RELATIVE_COST": saturate_each([2 / 4, 3 / 4, 6 / 4, 0], 1),
    "BUSY_TIME": saturate_each([10 - 4, 7 - 4, 0, 0], MEAN_DURATION / 2),
    "EXTENSION_COST": EXTENSION_COSTS,
    "EXTENSION_LEAD": compute_leads(EXTENSION_COSTS),
    "NET_VALUE": saturate_each(NET_VALUES, 1.25),
    "NET_VALUE_ALONE": saturate_each(np.subtract(NET_VALUES, [0, 0, 6, 0]), 1.25),
    "NET_VALUE_SHARED": saturate_each(np.subtract(NET_VALUES, [2 / 3, 3 / 2, 6, 0]), 1.25),
    "ARRIVAL_RATE": saturate_each(ARRIVAL_RATES, 0.5),
    "SERVER_PROFIT": saturate_each((FORECAST_VALUES - [2, 3, 6, 0]) / [3.25, 4.25, 7.25, 1], 1),
    "DEPARTURE_COUNT": saturate_each([1, 1, 1, 0], 4),
    "PATH_NET_VALUE": saturate_each([*PATH_VALUES, 0], 1.25),
    "BUSY_PROFIT": saturate_each(compute_busy_profits([1, 1, 1]), 1.25),
    "SHARED_BUSY_PROFIT": saturate_each(compute_busy_profits([1.7 / 3, 2.2 / 3, 0.7 / 2]), 1.25),
}
EXPECTED_CONTEXT = {
    "TIME_LEFT": saturate(12 - 4, MEAN_DURATION / 2),
    "USER_SIZE": saturate(max(4 / 3, 4 / 4), 1),
    "MIGRATION_COST": saturate(2 / 1.25, 3),
    "FEASIBLE_COUNT": saturate(3, 2),
    "ACTIVE_FEASIBLE_COUNT": saturate(2, 2),
    "SERVERS_USED": 2 / 5,
    "UTILIZATION": ((2 + 3 + 1) / (20 + 15) + (4 + 6 + 3) / (30 + 24)) / 2,
    # The mean rate is that of 6 arrivals and a prior of 1, in 5 slots.
    "ARRIVAL_TREND": saturate(np.average([2, 1, 1, 2, 0], weights=RECENCY), (6 + 1) / 5),
    "STAY": saturate(11 - 4, 30),
    "PRESENT_USERS": saturate(5 / 5, 6),
    "SERVED_SHARE": 3 / 5,
    "SPEED": saturate(10 / ((40 + 100 + 80 + 100 + 15) / 5), 0.1),
}


def play_decisions(servers, trace=TRACE, **options):
    """Assign users to servers in turn. Return the env, its last observation and the return."""
    env = gymnasium.make("EUA-Online-v0", trace=trace, **options)
    observation, _ = env.reset()
    total_reward = 0
    for server in servers:
        observation, reward, *_ = step_to_server(env, server)
        total_reward += reward
    return env, observation, total_reward


def observe_migration(**options):
    env, observation, _ = play_decisions(ARRIVAL_DECISIONS, **COSTS, **options)
    assert env.unwrapped.slot == 4
    assert env.unwrapped.current_user == 3
    return observation


def test_every_field_has_its_own_expected_values():
    assert_complete_and_distinct(EXPECTED_CANDIDATES, CANDIDATE_FIELDS)
    assert_complete_and_distinct(EXPECTED_CONTEXT, OnlineContextField)


def test_candidate_rows_and_mask():
    env, observation, _ = play_decisions(
        ARRIVAL_DECISIONS, observation="candidates", max_candidates=5
    )
    assert observation.keys() == {"candidates", "context", "action_mask"}
    assert observation["candidates"].shape == (5, len(CANDIDATE_FIELDS))
    assert observation["context"].shape == (len(OnlineContextField),)
    assert env.unwrapped.candidate_servers.tolist() == [AHEAD, BEHIND, IDLE, FULL, -1]
    assert observation["action_mask"].tolist() == [1, 1, 1, 0, 0, 1]
    assert not observation["candidates"][4].any()


@pytest.mark.parametrize("field", CANDIDATE_FIELDS, ids=lambda field: field.name)
def test_candidate_column(field):
    observation = observe_migration(observation="candidates", observe_duration=True)
    column = observation["candidates"][:4, field]
    assert column.tolist() == pytest.approx(EXPECTED_CANDIDATES[field.name], abs=1e-6)


@pytest.mark.parametrize("field", OnlineContextField, ids=lambda field: field.name)
def test_context_element(field):
    observation = observe_migration(observation="candidates", observe_duration=True)
    assert observation["context"][field] == pytest.approx(EXPECTED_CONTEXT[field.name], abs=1e-6)


def test_columns_without_observed_durations():
    observation = observe_migration(observation="candidates")
    stay = observation["context"][OnlineContextField.STAY]
    assert stay == pytest.approx(saturate(MEAN_DURATION, 30))
    for name in ("BUSY_TIME", "EXTENSION_COST", "EXTENSION_LEAD"):
        assert not observation["candidates"][:, OnlineCandidateField[name]].any()


def test_columns_of_a_static_arrival_without_other_servers_or_horizon():
    trace = Trace(TRACE.users, SERVERS, TRACE.arrivals, TRACE.durations)
    _, observation, _ = play_decisions([], trace, observation="candidates", observe_duration=True)
    row = observation["candidates"][0]
    assert observation["context"][OnlineContextField.TIME_LEFT] == 2
    assert observation["context"][OnlineContextField.MIGRATION_COST] == 0
    assert row[OnlineCandidateField.DWELL_TIME] == pytest.approx(2, abs=1e-4)
    assert row[OnlineCandidateField.OTHER_ROOM] == -0.5
    for name in ("USER_COUNT_LEAD", "DWELL_LEAD", "EXTENSION_LEAD"):
        assert row[OnlineCandidateField[name]] == 0


@pytest.mark.parametrize(("n_slots", "expected_slots"), [(12, 12), (40, 30), (None, 30)])
def test_net_value_spreads_the_rejection_cost_over_the_expected_stay(n_slots, expected_slots):
    trace = Trace(TRACE.users, SERVERS, TRACE.arrivals, TRACE.durations, n_slots=n_slots)
    _, observation, _ = play_decisions(
        [], trace, observation="candidates", rejection_cost=9, **COSTS
    )
    row = observation["candidates"][0]
    net_value = 1.25 - 0.01 * 50 + 9 / expected_slots
    assert row[OnlineCandidateField.NET_VALUE] == pytest.approx(saturate(net_value, 1.25))
    assert row[OnlineCandidateField.NET_VALUE_ALONE] == pytest.approx(saturate(net_value - 2, 1.25))


def test_server_profit_counts_only_arrivals_within_the_break_even_distance():
    options = COSTS | {"distance_cost": 0.025}  # A user is worth 1.25, so that is 50 m of 100.
    _, observation, _ = play_decisions(
        ARRIVAL_DECISIONS, observation="candidates", observe_duration=True, **options
    )
    user_count = ARRIVAL_RATES[0] * 7 * (50 / 100) ** 2
    profit = user_count * (1.25 - 0.025 * 50 * 2 / 3) - 2
    actual = observation["candidates"][0, OnlineCandidateField.SERVER_PROFIT]
    assert actual == pytest.approx(saturate(profit, 2 + 1.25))


@pytest.mark.parametrize("observe_duration", [False, True])
def test_servers_observation(observe_duration):
    observation = observe_migration(observe_duration=observe_duration)
    expected = {
        "user": [188 + 2 * 6, 84 + 2 * 8, 4, 4],
        "servers": [
            [192, 106, 40, 1, 9, 0],
            [264, 52, 100, 40, 27, 0],
            [164, 52, 80, 15 - 3, 24 - 6, 1],
            [230, 140, 100, 20 - 2 - 1, 30 - 4 - 3, 1],
            [188, 84, 15, 4, 10, 0],
        ],
        "action_mask": [0, 1, 1, 1, 0, 1],
        "time": [4, 4 - 2],  # The slot, and the slots since the user's arrival.
        "velocity": [(248 - 188) / 10, (164 - 84) / 10],
    }
    if observe_duration:
        expected["duration"] = [11 - 4]  # The remaining slots.
    assert {key: values.tolist() for key, values in observation.items()} == expected


@pytest.fixture(params=["servers", "candidates"])
def compute_score(request):
    def play_episode(decisions=(*ARRIVAL_DECISIONS, AHEAD), **costs):
        _, _, total_reward = play_decisions(decisions, observation=request.param, **costs)
        return total_reward

    return play_episode


def test_score_with_the_linear_costs(compute_score):
    served_slots = USER_SLOT_COUNT - 4
    rent = 2 * 11 + 3 * 7 + 8 * 2  # AHEAD, BEHIND and START.
    moving_user_meters = (0 + 10) + (50 + 40 + 30 + 20 + 10 + 0 + 10)
    meters = 50 * 10 + 60 * 2 + 60 * 6 + moving_user_meters + 50 * 5
    expected = (1.25 * served_slots - rent - 2 * 1 - 0.01 * meters) / USER_SLOT_COUNT
    assert compute_score(**COSTS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("decisions", "rejection_count"),
    [
        pytest.param([AHEAD, BEHIND, BEHIND, START, AHEAD, CLOUD, AHEAD], 1, id="uncovered"),
        pytest.param([AHEAD, CLOUD, BEHIND, START, AHEAD, CLOUD, AHEAD], 2, id="by choice"),
        pytest.param([AHEAD, BEHIND, BEHIND, FULL, AHEAD, CLOUD], 2, id="masked action"),
        pytest.param([AHEAD, BEHIND, BEHIND, START, AHEAD, CLOUD, CLOUD], 1, id="after arrival"),
    ],
)
def test_rejection_cost_is_paid_per_rejected_arrival(decisions, rejection_count, compute_score):
    change = compute_score(decisions, rejection_cost=7) - compute_score(decisions)
    assert change == pytest.approx(-7 * rejection_count / USER_SLOT_COUNT)


def test_experience_weight_pays_each_slots_mean_over_its_arrivals(compute_score):
    at_0_meters = 1 + 1 / 1**2
    at_50_meters = 1 + 1 / 1.5**2
    at_60_meters = 1 + 1 / 1.6**2
    # Slots 0 to 3. The cloud counts as 0, and the migration in slot 4 is no arrival.
    means = [(at_50_meters + at_60_meters) / 2, at_60_meters, at_0_meters, (at_50_meters + 0) / 2]
    change = compute_score(experience_weight=0.7) - compute_score()
    assert change == pytest.approx(0.7 * sum(means) / 12)


def test_utilization_weight_pays_each_slots_utilization(compute_score):
    # The served demand over the active capacity, for both resources, in each slot.
    ratios = [
        (4 / 35, 6 / 54),  # AHEAD and BEHIND
        (7 / 35, 12 / 54),
        (9 / 39, 14 / 64),  # and START
        (10 / 39, 17 / 64),
        (10 / 35, 17 / 54),  # AHEAD and BEHIND
        (10 / 35, 17 / 54),
        (10 / 35, 17 / 54),
        (7 / 20, 11 / 30),  # AHEAD
        (6 / 20, 8 / 30),
        (6 / 20, 8 / 30),
        (4 / 20, 4 / 30),
        (0, 0),  # No server is active.
    ]
    change = compute_score(utilization_weight=0.4) - compute_score()
    assert change == pytest.approx(0.4 * np.mean(ratios))
