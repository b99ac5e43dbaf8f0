"""One round of station assignment, slow and obvious."""

import math


def step_round(config, clients, actions, order, stations):
    """clients maps a slot to a dict of w, left, b, x, y and last, which this updates.

    Returns the rewards by slot and the round's totals.
    """
    capacities = config.get_capacities()
    totals = dict.fromkeys(("channels", "energy", "reallocation_cost", "deadline_misses"), 0)
    totals["load"] = sum(c["b"] / (max(capacities) * c["w"]) for c in clients.values())
    channels, rewards, opened = [[] for _ in stations], {}, []
    for slot in (slot for slot in order if slot in clients):
        client, action = clients[slot], actions[slot]
        distances = [math.dist((client["x"], client["y"]), station) for station in stations]
        usable = [s + 1 for s, capacity in enumerate(capacities) if client["b"] <= capacity]
        if action not in usable:
            action = 0
        if action == 0 and client["left"] == 1:
            action = client["last"] or min(usable, key=lambda s: distances[s - 1])
            totals["deadline_misses"] += 1
        rewards[slot] = config.base_reward
        if action == 0:
            if config.reward == "paper":
                early = client["left"] > client["w"] / config.idle_threshold
                rewards[slot] -= config.idle_cost * (
                    client["left"] if early else 1 / client["left"]
                )
            client["left"] -= 1
            continue
        for channel in channels[action - 1]:
            if sum(channel) + client["b"] <= capacities[action - 1] + 1e-12:
                channel.append(client["b"])
                break
        else:
            channels[action - 1].append([client["b"]])
            opened.append(slot)
        energy = config.energy_cost * distances[action - 1] ** config.path_loss
        moving = config.reallocation_cost / client["left"] * (client["last"] not in (0, action))
        rewards[slot] -= energy + moving
        totals["energy"] += energy
        totals["reallocation_cost"] += moving
        client["last"], client["left"] = action, client["w"]

    totals["channels"], price = len(opened), 1
    if config.reward == "congestion":
        z = config.congestion * (len(opened) - totals["load"]) / max(totals["load"], 1) ** 0.5
        price = math.exp(z) if z <= 2 else math.exp(2) * (z - 1)
    for slot in opened:
        rewards[slot] -= config.channel_cost * price
    return rewards, totals


def compute_forecast(clients, max_capacity, horizon):
    """The channels due in each of the next rounds, if all who have uploaded keep their period."""
    started = [c for c in clients.values() if c["last"]]
    return [
        sum(c["b"] / max_capacity for c in started if (ahead + 1 - c["left"]) % c["w"] == 0)
        for ahead in range(horizon)
    ]
