"""Eqs. 11 to 25 of the DSAM paper as written: nothing folded, one step at a time, in plain torch.

It takes a DSAM's parameters and scaled inputs, and shares no other code with it.
"""

import numpy as np
import torch


def apply_batch_norm(x, norm):
    rows = x.flatten(0, 1)
    mean = norm.running_mean
    variance = norm.running_var
    if norm.training:
        mean = rows.mean(0)
        variance = rows.var(0, unbiased=False)
    return (x - mean) / (variance + norm.eps).sqrt() * norm.weight + norm.bias


def apply_attention(q, k, v):
    return (q @ k.transpose(-1, -2) / k.shape[-1] ** 0.5).softmax(-1) @ v  # Eqs. 15-17, 21-23


def apply_lstm(x, cell):
    h = c = torch.zeros_like(x[:, 0])
    outputs = []
    for step in x.unbind(1):
        gates = (
            step @ cell.weight_ih_l0.T + cell.bias_ih_l0 + h @ cell.weight_hh_l0.T + cell.bias_hh_l0
        )
        i, f, g, o = gates.chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs, 1)


def encode_users(model, users):
    x = users @ model.encoder[0].weight.T + model.encoder[0].bias
    if model.config.encoder == "lstm":
        return apply_lstm(x, model.encoder[1].lstm)
    for layer in model.encoder[1:]:
        projections = [w.chunk(layer.heads) for w in layer.query_key_value.weight.chunk(3)]
        heads = [
            apply_attention(x @ q.T, x @ k.T, x @ v.T) for q, k, v in zip(*projections, strict=True)
        ]
        x = apply_batch_norm(
            x + torch.cat(heads, -1) @ layer.merge_heads.weight.T, layer.attention_norm
        )
        first, _, second = layer.feed_forward
        forward = (x @ first.weight.T + first.bias).relu() @ second.weight.T + second.bias  # Eq. 19
        x = apply_batch_norm(x + forward, layer.feed_forward_norm)
    return x


def run_rollouts(model, instances, uniform_samples=None, weight=0.5):
    """One episode on each instance: actions and their log-probabilities by step, and rewards.

    uniform_samples is (n_instances, n_users) in [0, 1), or None for the likeliest servers.
    """
    config = model.config
    decoder = model.decoder
    orders = [np.argsort(one.users[:, 2:].sum(1), kind="stable") for one in instances]
    users = torch.tensor(np.stack([one.users[o] for one, o in zip(instances, orders, strict=True)]))
    servers = torch.tensor(np.stack([one.servers for one in instances]))
    covered = (users[:, :, None, :2] - servers[:, None, :, :2]).norm(dim=-1) <= servers[
        :, None, :, 2
    ]
    center = servers[..., :2].mean(1, keepdim=True)
    inputs = [(users[..., :2] - center) / config.length_unit, users[..., 2:] / config.demand_unit]
    x = encode_users(model, torch.cat(inputs, -1).float())
    fixed = torch.cat([servers[..., :2] - center, servers[..., 2:3]], -1) / config.length_unit

    residual = servers[..., 3:].clone()
    active = torch.zeros_like(servers[..., :1])
    rows = torch.arange(len(instances))
    actions = []
    log_probabilities = []
    for t, user in enumerate(x.unbind(1)):
        y = decoder.embed_server(
            torch.cat([fixed, residual / config.capacity_unit, active], -1).float()
        )
        context = apply_attention(decoder.query(user)[:, None], decoder.key(y), decoder.value(y))
        hidden = torch.tanh(decoder.point_context(config.alpha * context) + decoder.point_server(y))
        logits = config.temperature * decoder.point_output(hidden)[..., 0]  # Eq. 24

        fitting = (users[:, t, None, 2:] <= residual).all(-1)
        legal = covered[:, t] & fitting if config.mask == "feasible" else covered[:, t]
        log_p = logits.masked_fill(~legal, -1e30).log_softmax(-1)
        if uniform_samples is None:
            chosen = log_p.argmax(-1)
        else:
            random_int = log_p.detach().double().softmax(-1).cumsum(-1) <= torch.tensor(
                uniform_samples[:, t, None]
            )
            chosen = random_int.sum(-1)
        log_probabilities.append(log_p[rows, chosen] * legal.any(-1))
        served = legal[rows, chosen] & fitting[rows, chosen]
        residual[rows[served], chosen[served]] -= users[served, t, 2:]
        active[rows[served], chosen[served]] = 1
        actions.append(torch.where(served, chosen, -1))

    actions = torch.stack(actions, 1)
    used = (servers[..., 3:] - residual).sum(1)
    active_capacity = (servers[..., 3:] * active).sum(1)
    rewards = (1 - weight) * (actions >= 0).double().mean(1) + weight * (
        used / active_capacity
    ).mean(1)
    return actions.numpy(), torch.stack(log_probabilities, 1), rewards


def compute_scst_loss(model, instances, uniform_samples):
    """Algorithm 1."""
    _, log_probabilities, rewards = run_rollouts(model, instances, uniform_samples)
    with torch.no_grad():
        baseline = run_rollouts(model, instances)[2]
    return -((rewards - baseline) * log_probabilities.sum(1)).mean()
