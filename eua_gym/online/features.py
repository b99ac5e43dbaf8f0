"""The columns of the online envs' candidate observation."""

from enum import IntEnum

from eua_gym.core.candidates import DISTANCE_COST

N_SHARED_FIELDS = DISTANCE_COST + 1


class OnlineCandidateField(IntEnum):
    """Columns 14 and up of obs["candidates"]. Columns 0 to 13 are those of CandidateField.

    All depend only on the past. "Other" servers are the user's other feasible, active ones.
    """

    USER_COUNT = 14  #: users on the server
    USER_COUNT_LEAD = 15  #: the same, minus the largest such count of the other servers
    OTHER_ROOM = 16  #: the largest LARGE_COUNT of the other servers
    COVERAGE_RATE = 17  #: its share of all arrivals so far that it covered; 1 is typical
    DEMAND_RATE = 18  #: the same, with each arrival divided by its number of servers
    RECENT_DEMAND = 19  #: recent arrivals, divided likewise, relative to its capacity
    RECENT_EXCLUSIVE = 20  #: recent decisions for which it was feasible and no other was active
    IDLE_AGE = 21  #: slots since its latest assignment
    DWELL_TIME = 22  #: slots until the user leaves its range, at the current velocity
    DWELL_LEAD = 23  #: the same, minus the longest dwell time of the other servers
    RELATIVE_COST = 24  #: its cost relative to the mean server's; 1 is average
    BUSY_TIME = 25  #: slots until its last user leaves; 0 unless durations are observed
    EXTENSION_COST = 26  #: the cost of the slots that the user adds to that; likewise
    EXTENSION_LEAD = 27  #: the same, minus the least such cost of the other servers


class OnlineContextField(IntEnum):
    """Elements of obs["context"] in the online envs."""

    TIME_LEFT = 0  #: slots until the horizon, relative to the stay; 2 if there is none
    USER_SIZE = 1  #: demand relative to the mean so far; 1 is average
    MIGRATION_COST = 2  #: the cost of assigning the user now, relative to a user-slot's value
    FEASIBLE_COUNT = 3  #: the number of feasible servers
    ACTIVE_FEASIBLE_COUNT = 4  #: the number of those that are active
    SERVERS_USED = 5  #: the share of active servers
    UTILIZATION = 6  #: the current utilization
    ARRIVAL_TREND = 7  #: the recent arrival rate relative to the mean so far; 1 is steady
    STAY = 8  #: the user's remaining slots if durations are observed, else the mean stay so far
    PRESENT_USERS = 9  #: users present, per server
    SERVED_SHARE = 10  #: the share of them that are served
    SPEED = 11  #: the user's speed relative to the mean radius


# Kernels index with plain integers.
(
    USER_COUNT, USER_COUNT_LEAD, OTHER_ROOM, COVERAGE_RATE, DEMAND_RATE, RECENT_DEMAND,
    RECENT_EXCLUSIVE, IDLE_AGE, DWELL_TIME, DWELL_LEAD, RELATIVE_COST, BUSY_TIME, EXTENSION_COST,
    EXTENSION_LEAD,
) = map(int, OnlineCandidateField)  # fmt: skip
(
    TIME_LEFT, USER_SIZE, MIGRATION_COST, FEASIBLE_COUNT, ACTIVE_FEASIBLE_COUNT, SERVERS_USED,
    UTILIZATION, ARRIVAL_TREND, STAY, PRESENT_USERS, SERVED_SHARE, SPEED,
) = map(int, OnlineContextField)  # fmt: skip
N_FIELDS = N_SHARED_FIELDS + len(OnlineCandidateField)
