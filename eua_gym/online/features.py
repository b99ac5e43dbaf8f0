"""The columns of the online envs' candidate observation."""

from enum import IntEnum


class OnlineCandidateField(IntEnum):
    """Columns 14 and up of obs["candidates"]. Columns 0 to 13 are those of CandidateField.

    All depend only on the past. "Other" servers are the user's other feasible, active rows. A
    lead is the saturated difference of two saturated values, and 0 without another server.
    """

    USER_COUNT = 14  #: users on the server
    USER_COUNT_LEAD = 15  #: the same, minus the largest such count of the other servers
    OTHER_ROOM = 16  #: the largest LARGE_COUNT of the other servers; -0.5 without one
    COVERAGE_RATE = 17  #: its share of all arrivals so far that it covered; 1 is typical
    DEMAND_RATE = 18  #: the same, with each arrival divided by its number of servers
    RECENT_DEMAND = 19  #: the users that recent arrivals predict, relative to those that fit
    RECENT_EXCLUSIVE = 20  #: recent decisions for which it was feasible and no other was active
    IDLE_AGE = 21  #: slots since its latest assignment, or since slot 0
    DWELL_TIME = 22  #: slots until the user leaves its range, at the current velocity
    DWELL_LEAD = 23  #: the same, minus the longest dwell time of the other servers
    RELATIVE_COST = 24  #: its cost relative to the mean server's; 1 is average
    BUSY_TIME = 25  #: slots until its last user leaves; 0 unless durations are observed
    EXTENSION_COST = 26  #: the cost of the slots that the user adds to that; likewise
    EXTENSION_LEAD = 27  #: the same, minus the least such cost of the other servers
    NET_VALUE = 28  #: gain per slot over the cloud, with the distance, rejection and migration cost
    NET_VALUE_ALONE = 29  #: the same, minus the server's cost if it is idle
    NET_VALUE_SHARED = 30  #: NET_VALUE minus the user's equal share of the server's cost
    ARRIVAL_RATE = 31  #: arrivals per slot in its range so far
    SERVER_PROFIT = 32  #: the value per slot of the users that this rate predicts, minus its cost
    DEPARTURE_COUNT = 33  #: the finished sessions behind the estimate of the mean stay
    PATH_NET_VALUE = 34  #: NET_VALUE at the mean distance of the user's stay, at its velocity
    BUSY_PROFIT = 35  #: its profit per slot until it is idle again, if this user activates it
    SHARED_BUSY_PROFIT = 36  #: the same, if later users spread evenly over their servers


class OnlineContextField(IntEnum):
    """Elements of obs["context"] in the online envs."""

    TIME_LEFT = 0  #: slots until the horizon, relative to half the mean stay; 2 if there is none
    USER_SIZE = 1  #: demand relative to the mean so far; 1 is average
    MIGRATION_COST = 2  #: the cost of assigning the user now, relative to a user-slot's value
    FEASIBLE_COUNT = 3  #: the number of feasible rows
    ACTIVE_FEASIBLE_COUNT = 4  #: the number of those that are active
    SERVERS_USED = 5  #: the share of active servers
    UTILIZATION = 6  #: the current utilization
    ARRIVAL_TREND = 7  #: the recent arrival rate relative to the mean so far; 1 is steady
    STAY = 8  #: the user's remaining slots if durations are observed, else the mean stay so far
    PRESENT_USERS = 9  #: users present, per server
    SERVED_SHARE = 10  #: the share of them that are served
    SPEED = 11  #: the user's speed relative to the mean radius
