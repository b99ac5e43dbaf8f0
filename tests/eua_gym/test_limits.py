"""Planning limits in instances, agents and envs."""

import pickle

import gymnasium
import numpy as np
import pytest

import agents
from agents.probes import probe_functions
from edgegym.fingerprints import compute_rounded_fingerprint
from eua_gym import InfeasibleAllocation, Instance, Scenario, UniformUserGenerator, score
from eua_gym.core import coverage

USERS = [[0, 0, 4], [30, 40, 4], [60, 80, 4]]
SERVERS = [[0, 0, 200, 10], [60, 80, 200, 10], [60, 0, 200, 10]]
LIMITS = {
    "priorities": [-1, 0, 2.5],
    "max_distances": [np.inf, 50, 79],
    "is_down": [True, False, False],
    "max_load": 0.5,
}
SERVERS_FILE = """id,x,y,radius,cpu,memory,storage,bandwidth,status
a,0,0,100,99,99,99,99,down
b,50,0,100,99,99,99,99,up
c,900,0,100,99,99,99,99,down
"""


def list_covering_servers(instance):
    indptr, server_indices = instance.coverage
    return [servers.tolist() for servers in np.split(server_indices, indptr[1:-1])]


def make_limited_instance(seed):
    base = Scenario(n_users=60, server_fraction=0.2).sample(seed)
    rng = np.random.default_rng(seed)
    return Instance(
        base.users,
        base.servers,
        priorities=rng.integers(3, size=base.n_users),
        max_distances=rng.choice([40, 80, np.inf], base.n_users),
        is_down=np.arange(base.n_servers) % 3 == 0,
        max_load=0.5,
    )


def assert_within_limits(instance, allocation):
    users = np.flatnonzero(allocation >= 0)
    servers = allocation[users]
    distances = np.linalg.norm(instance.users[users, :2] - instance.servers[servers, :2], axis=1)
    load = np.zeros((instance.n_servers, instance.n_resources))
    np.add.at(load, servers, instance.demands[users])
    assert len(users) > 0
    assert not instance.planning_limits.is_down[servers].any()
    assert (distances <= instance.planning_limits.max_distances[users]).all()
    assert (load <= instance.capacities + 1e-9).all()


def test_coverage_omits_down_and_distant_servers():
    assert list_covering_servers(Instance(USERS, SERVERS)) == [[0, 1, 2]] * 3
    assert list_covering_servers(Instance(USERS, SERVERS, **LIMITS)) == [[1, 2], [1, 2], [1]]


def test_coverage_equals_the_distance_matrix():
    instance = make_limited_instance(0)
    distances = np.linalg.norm(instance.users[:, None, :2] - instance.servers[:, :2], axis=2)
    is_pair = distances <= np.minimum(
        instance.servers[:, 2], instance.planning_limits.max_distances[:, None]
    )
    is_pair[:, instance.planning_limits.is_down] = False
    assert list_covering_servers(instance) == [np.flatnonzero(row).tolist() for row in is_pair]


def test_pair_limit_counts_only_the_pairs_within_limits(monkeypatch):
    monkeypatch.setattr(coverage, "MAX_PAIRS", 5)
    assert len(Instance(USERS, SERVERS, **LIMITS).coverage.server_indices) == 5


def test_max_load_scales_only_the_capacities():
    instance = Instance(USERS, SERVERS, max_load=0.5)
    assert instance.servers[1].tolist() == [60, 80, 200, 5]
    assert instance.capacities.tolist() == [[5]] * 3
    assert not instance.servers.flags.writeable


@pytest.mark.parametrize(
    ("allocation", "message"),
    [
        ([0, -1, -1], "user 0 is on server 0, which is down"),
        ([-1, -1, 2], "user 2 is 80 m from server 2, and its max_distance is 79 m"),
        ([1, 1, -1], "server 1 .* need 8 .* has 5 at max_load 0.5"),
    ],
)
def test_score_names_the_violated_limit(allocation, message):
    score(Instance(USERS, SERVERS), allocation)
    with pytest.raises(InfeasibleAllocation, match=message):
        score(Instance(USERS, SERVERS, **LIMITS), allocation)


def test_score_accepts_the_cloud_and_a_user_at_its_max_distance():
    instance = Instance(USERS, SERVERS, max_distances=[0, 50, 0], is_down=[False, False, True])
    assert score(instance, [-1, 1, -1]).allocated == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("priorities", [1, 2]),
        ("priorities", [1, 2, np.inf]),
        ("priorities", [1, 2, "high"]),
        ("max_distances", [1, 2, np.nan]),
        ("max_distances", [1, 2, -np.inf]),
        ("max_distances", [1, 2, "far"]),
        ("max_distances", 5),
        ("is_down", [0, 1, 2]),
        ("is_down", ["up", "up", "down"]),
        ("is_down", [True]),
        ("max_load", 0),
        ("max_load", 80),
        ("max_load", np.nan),
    ],
)
def test_invalid_limit_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        Instance(USERS, SERVERS, **{name: value})


@pytest.mark.parametrize("name", LIMITS)
def test_equality_and_pickling_cover_each_limit(name):
    instance = Instance(USERS, SERVERS, **{name: LIMITS[name]})
    restored = pickle.loads(pickle.dumps(instance))
    assert restored == instance
    assert restored != Instance(USERS, instance.servers)
    assert np.array_equal(getattr(restored.planning_limits, name), LIMITS[name])
    assert name == "max_load" or not getattr(restored.planning_limits, name).flags.writeable


def test_instance_without_limits_keeps_its_pickled_state():
    instance = Instance(USERS, SERVERS, max_load=1)
    assert list(instance.__getstate__()) == ["_servers", "_users", "_server_costs"]
    assert [getattr(instance.planning_limits, name) for name in LIMITS] == [None, None, None, 1]
    assert "is_down" not in vars(UniformUserGenerator(SERVERS, 3))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mcf", {}),
        ("random", {}),
        ("dsam", {}),
        ("graph", {}),
        ("ga", {"generations": 3}),
        ("search", {"steps": 2000}),
    ],
)
def test_agent_honors_the_limits(name, options):
    agent = agents.load(name, **options)
    instance = make_limited_instance(1)
    assert_within_limits(instance, agent.allocate(instance))
    all_down = Instance(instance.users, instance.servers, is_down=[True] * instance.n_servers)
    assert (agent.allocate(all_down) == -1).all()


@pytest.mark.parametrize("observation", ["servers", "candidates"])
@pytest.mark.parametrize("source", ["instance", "generator", "reset"])
def test_env_allocates_no_action_beyond_the_limits(source, observation):
    instance = make_limited_instance(2)
    options = {
        "instance": {"instance": instance},
        "generator": {"generator": lambda rng: instance},
        "reset": {"n_users": 60, "server_fraction": 0.2},
    }
    env = gymnasium.make("EUA-v0", observation=observation, **options[source])
    env.reset(seed=0, options={"instance": instance} if source == "reset" else None)
    rng = np.random.default_rng(0)
    for step in range(instance.n_users):
        legal_actions = np.flatnonzero(env.unwrapped.action_masks())
        env.step(legal_actions[0] if step % 2 else rng.integers(env.action_space.n))
    assert_within_limits(instance, env.unwrapped.allocation)


def test_env_reads_the_limits_from_files(tmp_path):
    (tmp_path / "servers.csv").write_text(SERVERS_FILE)
    (tmp_path / "users.csv").write_text(
        "id,x,y,cpu,memory,storage,bandwidth,max_distance,priority\n"
        "u,0,0,1,1,1,1,50,2\nv,0,0,1,1,1,1,49,2\n"
    )
    env = gymnasium.make("EUA-v0", servers=tmp_path / "servers.csv", users=tmp_path / "users.csv")
    agents.run_episode(agents.load("mcf"), env, seed=0)
    assert env.unwrapped.allocation.tolist() == [1, -1]
    assert env.unwrapped.instance.planning_limits.priorities.tolist() == [2, 2]


def test_generated_users_avoid_down_servers(tmp_path):
    path = tmp_path / "servers.csv"
    path.write_text(SERVERS_FILE)
    instance = Scenario(servers=path, n_users=50).sample(0)
    assert list_covering_servers(instance) == [[1]] * 50
    assert list_covering_servers(pickle.loads(pickle.dumps(instance))) == [[1]] * 50
    path.write_text(SERVERS_FILE.replace(",up", ",down"))
    with pytest.raises(ValueError, match="every server is down"):
        Scenario(servers=path)


def test_online_env_offers_no_down_server(tmp_path):
    path = tmp_path / "servers.csv"
    path.write_text(SERVERS_FILE)
    env = gymnasium.make("EUA-Online-v0", servers=path, n_users=30, observation="servers")
    env.reset(seed=0)
    is_offered = np.zeros(4, bool)
    is_done = False
    while not is_done:
        mask = env.unwrapped.action_masks()
        is_offered |= mask
        _, _, is_done, _, _ = env.step(mask.argmax())
    assert is_offered.tolist() == [False, True, False, True]


def test_probe_allocations_are_within_the_limits():
    def compute_zero(instance, allocation):
        return 0 * score(instance, allocation).reward

    expected = compute_rounded_fingerprint(np.zeros(3))  # An infeasible probe would give NaN.
    assert probe_functions([compute_zero], [make_limited_instance(3)]) == expected


def test_subclass_may_have_attributes_with_the_names_of_limits():
    class TieredInstance(Instance):
        def __init__(self, users, servers):
            super().__init__(users, servers)
            self.priorities = "gold"

    instance = TieredInstance(USERS, SERVERS)
    assert instance.priorities == "gold" and instance.planning_limits.priorities is None
