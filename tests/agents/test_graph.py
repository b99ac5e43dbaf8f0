import numpy as np
import pytest
import torch

import agents
from agents.graph import sparse
from agents.graph.model import GraphModelConfig, GraphPolicy
from agents.reinforce.credit import compute_local_rewards
from agents.reinforce.policy import PolicyAgent
from benchmarks.oracles.eua import compute_reward, make_small_instance
from eua_gym import Instance, Scenario, UtilizationObjective, score
from eua_gym.core.objectives import linearize_terms


@torch.no_grad()
def test_compiled_scorer_samples_with_torchs_probabilities():
    torch.manual_seed(0)
    model, instance = GraphPolicy(GraphModelConfig()), make_small_instance(3, 5, 3)
    batch = model.prepare_batch([instance], [UtilizationObjective()])
    encoding = model.encode_batch(batch)
    (rollout,) = model.run_rollouts(
        batch, encoding, [np.random.default_rng(0).random((200_000, 8))], record=True
    )
    probabilities = (
        model.compute_log_probabilities(batch, encoding, [rollout])[0].sum(1).exp().numpy()
    )
    episodes = np.c_[rollout.actions, rollout.decisions.gate_mask]
    _, first, counts = np.unique(episodes, axis=0, return_index=True, return_counts=True)
    assert len(counts) > 8
    assert counts / 200_000 == pytest.approx(probabilities[first], abs=0.004)


@torch.no_grad()
def test_greedy_takes_torchs_best_option_and_batching_changes_nothing():
    model = agents.load("graph").policy
    instances = [make_small_instance(0), Scenario().sample(0)]
    batch = model.prepare_batch(instances, [UtilizationObjective(0.9), UtilizationObjective()])
    encoding = model.encode_batch(batch)
    rollout = model.run_rollouts(batch, encoding, record=True)[1]
    _, _, chosen, decisions, pairs, features = rollout.decisions
    view = batch.views[1]
    embeddings = encoding.server_embeddings[view.servers][view.coverage.server_indices[pairs]]
    logits = (
        encoding.logit_bias[view.pairs][pairs]
        + model.score_edges(torch.tensor(features), embeddings)
    ).numpy()
    for decision, row in enumerate(chosen):
        assert (logits[row] if row >= 0 else 0) >= logits[decisions == decision].max(
            initial=0
        ) - 1e-3
    alone = model.encode_batch(model.prepare_batch(instances[1:], [UtilizationObjective()]))
    torch.testing.assert_close(
        alone.edge_logits, encoding.edge_logits[view.pairs], atol=1e-3, rtol=0
    )


@torch.no_grad()
def test_greedy_decoding_never_returns_an_empty_allocation():
    model = GraphPolicy(GraphModelConfig())
    model.encoder.logit_bias_head.bias[-1] = -1000
    assert (PolicyAgent(model).allocate(Scenario().sample(0)) >= 0).sum() == 1


def test_sparse_operations_and_their_gradients_equal_dense_ones():
    torch.manual_seed(0)
    users, servers = np.nonzero(np.random.default_rng(0).random((9, 5)) < 0.35)
    by_user, by_server = sparse.build_adjacencies(users, servers, 9, 5, torch.device("cpu"))
    left, right = torch.randn(9, 3, requires_grad=True), torch.randn(5, 3, requires_grad=True)
    weights = sparse.sddmm(by_user, by_server, left, right)
    actual = sparse.spmm(by_server, by_user, weights, sparse.spmm(by_user, by_server, None, right))
    adjacency = torch.zeros(9, 5)
    adjacency[users, servers] = 1
    dense = (left @ right.T * adjacency).T @ adjacency @ right
    torch.testing.assert_close(actual, dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), (left, right)) for x in (actual, dense))
    )


def test_units_and_position_do_not_matter():
    agent, instance = agents.load("graph"), Scenario().sample(0)
    units = np.array([1e-3, 7, 1e9, 0.1])
    users, servers = instance.users * [3, -3, *units], instance.servers * [3, -3, 3, *units]
    users[:, 0] += 1e6
    servers[:, 0] += 1e6
    assert (agent.allocate(Instance(users, servers)) == agent.allocate(instance)).all()


def test_the_weight_trades_users_for_utilization():
    instance = Scenario().sample(0)
    low, high = (
        score(instance, agents.load("graph", utilization_weight=w).allocate(instance))
        for w in (0, 0.9)
    )
    assert low.allocated > high.allocated + 0.05 and high.utilization > low.utilization + 0.05


def test_linearised_reward_predicts_a_small_change():
    instance = Scenario().sample(0)
    allocation = agents.load("mcf").allocate(instance)
    terms = UtilizationObjective(0.7).get_terms(instance)
    values, costs = linearize_terms(terms, instance.demands, instance.capacities, allocation[None])
    server = allocation.max()
    closed = np.where(allocation == server, -1, allocation)
    change = compute_reward(instance, closed, 0.7) - compute_reward(instance, allocation, 0.7)
    assert costs[server] - values[allocation == server].sum() == pytest.approx(change, rel=0.1)


def test_local_credit_ignores_far_servers():
    instance = Instance(
        [[0, 0, 1, 1, 1, 1], [900, 0, 1, 1, 1, 1]], [[x, 0, 5, 4, 4, 4, 4] for x in (0, 900)]
    )
    allocations, rewards = np.array([[0, 1], [0, -1]]), np.array([1, 0.5])
    credit = compute_local_rewards(
        UtilizationObjective(0), instance, np.arange(2), allocations, rewards
    )
    assert credit.tolist() == [[0.5, 0.5, 0.5, 0.5], [0.5, 0, 0.5, 0]]
