"""Online edge user allocation, as a slow and direct implementation."""

import math

import numpy as np


def get_position(trace, user, slot):
    if (path := trace.get_path(user)) is None:
        return tuple(trace.users[user, :2])
    return tuple(np.interp(slot, path[:, 0], path[:, axis]) for axis in (1, 2))


def list_covering_servers(trace, user, slot):
    position = get_position(trace, user, slot)
    return {s for s, row in enumerate(trace.servers) if math.dist(position, row[:2]) <= row[2]}


def play_trace(trace, server_cost=2, migration_cost=3, distance_cost=0):
    """Yield (slot, user, feasible servers) for each decision, and receive a server or -1.

    The generator returns the final metrics.
    """
    costs = (
        trace.server_costs if trace.server_costs is not None else [server_cost] * trace.n_servers
    )
    assigned, total, migrations, rejections, served_slots, active_slots, meters = (
        {},
        0,
        0,
        0,
        0,
        0,
        0,
    )
    for slot in range(trace.n_slots):
        present = [
            u for u in range(trace.n_users) if 0 <= slot - trace.arrivals[u] < trace.durations[u]
        ]
        assigned, pending = {u: s for u, s in assigned.items() if u in present}, []
        for user in present:
            covering = list_covering_servers(trace, user, slot)
            if user in assigned:
                is_pending = assigned[user] not in covering
            else:
                is_pending = trace.arrivals[user] == slot or covering - list_covering_servers(
                    trace, user, slot - 1
                )
            if is_pending:
                assigned.pop(user, None)
                pending.append(user)
        for user in pending:
            feasible = []
            for server in sorted(list_covering_servers(trace, user, slot)):
                users = [user, *(u for u, s in assigned.items() if s == server)]
                if (trace.users[users, 2:].sum(0) <= trace.servers[server, 3:] * (1 + 1e-10)).all():
                    feasible.append(server)
            server = yield slot, user, feasible
            if server in feasible:
                assigned[user] = server
                migrations += slot > trace.arrivals[user]
            else:
                rejections += slot == trace.arrivals[user]
        served_slots += len(assigned)
        active_slots += len(set(assigned.values()))
        total -= sum(costs[server] for server in set(assigned.values()))
        meters += sum(
            math.dist(get_position(trace, u, slot), trace.servers[s, :2])
            for u, s in assigned.items()
        )
    total += served_slots - migration_cost * migrations - distance_cost * meters
    return {
        "reward": total / trace.durations.sum(),
        "allocated": served_slots / trace.durations.sum(),
        "servers_used": active_slots / trace.n_slots / trace.n_servers,
        "rejected_arrivals": rejections,
        "migrations_per_user": migrations / trace.n_users,
        "mean_distance": meters / max(served_slots, 1),
    }


def run_policy(trace, select_server, **costs):
    """Return the metrics under select_server(slot, user, feasible)."""
    episode, server = play_trace(trace, **costs), None
    try:
        while True:
            server = select_server(*episode.send(server))
    except StopIteration as end:
        return end.value
