"""The effect of one server's failure on an allocation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outage:
    """What changes if one server fails and the allocation is repaired.

    Args:
        server: The index of the server that fails.
        user_count: The number of users on it.
        lost_count: The number of users, on any server, who lose service.
        takeovers: Maps each receiving server to the number of the failed server's users it takes.
        other_move_count: The number of users of other servers who move to free capacity.
        activated_servers: The idle servers that become active.
    """

    server: int
    user_count: int
    lost_count: int
    takeovers: dict[int, int]
    other_move_count: int
    activated_servers: tuple[int, ...]
