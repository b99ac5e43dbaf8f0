import numpy as np
import pytest
import torch

import agents
from agents.graph import sparse
from agents.graph.config import GraphTraining
from agents.graph.model import GraphModelConfig, GraphPolicy
from agents.reinforce.policy import PolicyAgent
from benchmarks.oracles.eua import compute_reward, make_small_instance
from eua_gym import CLOUD, Instance, Scenario, UtilizationObjective, score
from eua_gym.core.objectives import linearize_terms
from eua_gym.generators.uniform import DEMAND_LEVELS
from eua_gym.static.credit import compute_local_rewards


@torch.no_grad()
def test_compiled_scorer_samples_with_torchs_probabilities():
    torch.manual_seed(0)
    episode_count = 200_000
    model = GraphPolicy(GraphModelConfig())
    instance = make_small_instance(3, 5, 3)
    batch = model.prepare_batch([instance], [UtilizationObjective()])
    encoding = model.encode_batch(batch)
    position_count = instance.n_users + instance.n_servers
    uniform_samples = np.random.default_rng(0).random((episode_count, position_count))
    (rollout,) = model.run_rollouts(batch, encoding, [uniform_samples], record=True)
    (log_probs,) = model.compute_log_probabilities(batch, encoding, [rollout])
    probabilities = log_probs.sum(dim=1).exp().numpy()

    episodes = np.hstack([rollout.actions, rollout.decisions.gate_mask])
    _, first_indices, counts = np.unique(episodes, axis=0, return_index=True, return_counts=True)
    assert len(counts) > 8
    assert counts / episode_count == pytest.approx(probabilities[first_indices], abs=0.004)


@torch.no_grad()
def test_greedy_takes_torchs_best_option_and_batching_changes_nothing():
    model = agents.load("graph").policy
    instances = [make_small_instance(0), Scenario().sample(0)]
    batch = model.prepare_batch(instances, [UtilizationObjective(0.9), UtilizationObjective()])
    encoding = model.encode_batch(batch)
    decisions = model.run_rollouts(batch, encoding, record=True)[1].decisions
    view = batch.views[1]
    servers = view.coverage.server_indices[decisions.pairs]
    embeddings = encoding.server_embeddings[view.servers][servers]
    scores = model.score_edges(torch.tensor(decisions.features), embeddings)
    logits = (encoding.logit_bias[view.pairs][decisions.pairs] + scores).numpy()
    for index, row in enumerate(decisions.chosen_rows):
        chosen_logit = logits[row] if row >= 0 else 0
        max_logit = logits[decisions.decision_indices == index].max(initial=0)
        assert chosen_logit >= max_logit - 1e-3

    unbatched = model.encode_batch(model.prepare_batch(instances[1:], [UtilizationObjective()]))
    batched_logits = encoding.edge_logits[view.pairs]
    torch.testing.assert_close(unbatched.edge_logits, batched_logits, atol=1e-3, rtol=0)


@torch.no_grad()
def test_greedy_decoding_never_returns_an_empty_allocation():
    model = GraphPolicy(GraphModelConfig())
    model.encoder.logit_bias_head.bias[-1] = -1000
    assert (PolicyAgent(model).allocate(Scenario().sample(0)) >= 0).sum() == 1


def test_sparse_operations_and_their_gradients_equal_dense_ones():
    torch.manual_seed(0)
    users, servers = np.nonzero(np.random.default_rng(0).random((9, 5)) < 0.35)
    by_user, by_server = sparse.build_adjacencies(users, servers, 9, 5, torch.device("cpu"))
    left = torch.randn(9, 3, requires_grad=True)
    right = torch.randn(5, 3, requires_grad=True)
    weights = sparse.sddmm(by_user, by_server, left, right)
    actual = sparse.spmm(by_server, by_user, weights, sparse.spmm(by_user, by_server, None, right))
    adjacency = torch.zeros(9, 5)
    adjacency[users, servers] = 1
    expected = (left @ right.T * adjacency).T @ adjacency @ right
    torch.testing.assert_close(actual, expected)
    actual_gradients = torch.autograd.grad(actual.square().sum(), (left, right))
    expected_gradients = torch.autograd.grad(expected.square().sum(), (left, right))
    torch.testing.assert_close(actual_gradients, expected_gradients)


def test_units_and_position_do_not_matter():
    agent = agents.load("graph")
    instance = Scenario().sample(0)
    units = np.array([1e-3, 7, 1e9, 0.1])
    users = instance.users * [3, -3, *units]
    servers = instance.servers * [3, -3, 3, *units]
    users[:, 0] += 1e6
    servers[:, 0] += 1e6
    assert (agent.allocate(Instance(users, servers)) == agent.allocate(instance)).all()


def test_the_weight_trades_users_for_utilization():
    instance = Scenario().sample(0)
    low = score(instance, agents.load("graph", utilization_weight=0).allocate(instance))
    high = score(instance, agents.load("graph", utilization_weight=0.9).allocate(instance))
    assert low.allocated > high.allocated + 0.05
    assert high.utilization > low.utilization + 0.05


@pytest.mark.parametrize(("version", "expected_share"), [(2, 0.32), (None, 0.45)])
def test_generator_version_sets_the_share_of_tasks_with_the_papers_demands_and_weight(
    version, expected_share
):
    device = torch.device("cpu")
    config = GraphTraining(generator_version=version, validation_instances=1)
    learner = config.resolve_defaults(device).build_learner(device)
    matches = []
    for instance, objective in map(learner.tasks, np.random.default_rng(0).spawn(500)):
        has_paper_demands = np.isin(instance.demands, DEMAND_LEVELS).all()
        matches.append(has_paper_demands and objective.utilization_weight == 0.5)
    assert np.mean(matches) == pytest.approx(expected_share, abs=0.05)


def test_linearized_reward_predicts_a_small_change():
    instance = Scenario().sample(0)
    allocation = agents.load("mcf").allocate(instance)
    terms = UtilizationObjective(0.7).get_terms(instance)
    values, costs = linearize_terms(terms, instance.demands, instance.capacities, allocation[None])
    server = allocation.max()
    closed = np.where(allocation == server, CLOUD, allocation)
    change = compute_reward(instance, closed, 0.7) - compute_reward(instance, allocation, 0.7)
    assert costs[server] - values[allocation == server].sum() == pytest.approx(change, rel=0.1)


def test_local_credit_ignores_far_servers():
    instance = Instance(
        [[0, 0, 1, 1, 1, 1], [900, 0, 1, 1, 1, 1]], [[x, 0, 5, 4, 4, 4, 4] for x in (0, 900)]
    )
    allocations = np.array([[0, 1], [0, CLOUD]])
    rewards = np.array([1, 0.5])
    credit = compute_local_rewards(
        UtilizationObjective(0), instance, np.arange(2), allocations, rewards
    )
    assert credit.tolist() == [[0.5, 0.5, 0.5, 0.5], [0.5, 0, 0.5, 0]]
