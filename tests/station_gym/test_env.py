import copy
import gc
import multiprocessing
import pickle
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo import test as checks

import station_gym
from station_gym import SCENARIOS, Field, StationVectorEnv, parallel_env
from station_gym.kernels import shuffle_order
from station_gym.metrics import compute_metrics
from station_gym.observation import get_distances, get_last_station_flags
from station_gym.rules import pack_first_fit
from station_gym.simulator import MIN_SPARSE_COPY_BYTES
from station_gym.state import RoundLog
from tests.oracles import station as oracle

compiled_shuffle = numba.njit(shuffle_order)
UNEQUAL = {
    "bandwidths": (0.1, 0.2, 0.45, 0.8),
    "capacity": (1, 0.5, 0.3),
    "laxities": (1, 3, 5, 12, 70),
}
PRICED = {
    "base_reward": 2,
    "reallocation_cost": 3,
    "channel_cost": 0.5,
    "energy_cost": 2,
    "path_loss": 3,
    "idle_cost": 0.1,
    "idle_threshold": 2,
}


def record_episode(seed, rounds=60, **options):
    env = parallel_env(n_clients=12, max_cycles=rounds, **options)
    rng = np.random.default_rng(0)
    outcomes = [env.reset(seed=seed)]
    while env.agents:
        outcomes.append(env.step({agent: rng.integers(11) for agent in env.agents}))
    return outcomes


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_pettingzoo_checks(scenario):
    options = {"scenario": scenario, "n_clients": 12, "max_cycles": 150}
    checks.parallel_api_test(pettingzoo.make("parallel", station_gym.ENV_ID, **options), 300)
    checks.parallel_seed_test(lambda: parallel_env(**options))
    checks.api_test(pettingzoo.make("aec", station_gym.ENV_ID, **options), 150)
    checks.seed_test(lambda: station_gym.env(**options), 50)
    checks.state_test(station_gym.env(**options), parallel_env(**options))


def update_oracle_clients(env, clients_by_id):
    """Return the oracle's present clients by slot, at the positions that the env has reached."""
    simulator = env.simulator
    records = simulator.traces[0].clients
    clients = {}
    for client_id, record in enumerate(records):
        if not record["arrival"] <= simulator.round_index < record["departure"]:
            continue
        slot = record["slot"]
        assert simulator.state.clients[0, slot] == client_id
        initial = {
            "w": record["laxity"],
            "left": record["laxity"],
            "b": record["bandwidth"],
            "last": 0,
            "x": record["x"],
            "y": record["y"],
        }
        client = clients_by_id.setdefault(client_id, initial)
        x = simulator.state.x[0, slot]
        y = simulator.state.y[0, slot]
        assert np.hypot(x - client["x"], y - client["y"]) <= env.config.speed + 1e-12
        client.update(x=x, y=y)
        clients[slot] = client
    return clients


def assert_observations_match_oracle(env, step, clients, channel_counts):
    """channel_counts has the channels used in each earlier round."""
    capacities = env.config.get_capacities()
    stations = env.simulator.traces[0].stations
    forecast = oracle.compute_forecast(clients, max(capacities), 64)
    for slot, client in clients.items():
        row = step.observations[0, slot]
        laxity = client["w"]
        rounds_left = client["left"]
        position = (client["x"], client["y"])
        assert row in env.single_observation_space["observation"]
        expected = [laxity, rounds_left, client["b"], *position, slot]
        assert row[: Field.LOAD] == pytest.approx(expected)
        assert get_distances(row) == pytest.approx(np.hypot(*(stations - position).T), rel=1e-5)
        expected = [client["last"] == station for station in (1, 2, 3)]
        assert get_last_station_flags(row).tolist() == expected
        assert step.masks[0, slot].tolist() == [rounds_left > 1, *(client["b"] <= capacities)]

        past_round = env.simulator.round_index - laxity
        past_rounds = (past_round, past_round + rounds_left - 1)
        expected = [channel_counts[index] if index >= 0 else 0 for index in past_rounds]
        assert row[Field.PAST_NOW : Field.DUE_NOW].tolist() == expected
        if laxity <= 64:
            loads = [forecast[phase::laxity] for phase in range(rounds_left)]
            profiles = [(max(values), np.mean(values)) for values in loads]
            lowest = np.min(profiles[1:] or profiles, axis=0)
            expected = [forecast[0], *profiles[0], *profiles[-1], *lowest]
            assert row[Field.DUE_NOW : len(Field)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("options", [{}, UNEQUAL | PRICED, UNEQUAL | {"reward": "congestion"}])
def test_whole_episodes_follow_the_oracle(scenario, options):
    extra = {"departure_rate": 0.02, "speed": 0.3} if scenario == "mobile" else {}
    env = StationVectorEnv(
        scenario=scenario, n_clients=30, n_stations=3, max_cycles=80, **options, **extra
    )
    step = env.reset(seed=1)
    trace = env.simulator.traces[0]
    rng = np.random.default_rng(0)
    order = np.arange(30)
    clients_by_id = {}
    channel_counts = []
    while not env.truncated:
        clients = update_oracle_clients(env, clients_by_id)
        assert np.flatnonzero(step.clients[0] >= 0).tolist() == sorted(clients)
        assert_observations_match_oracle(env, step, clients, channel_counts)

        actions = rng.integers(4, size=30) * (rng.random(30) < 0.5)
        compiled_shuffle(order, trace.key, env.simulator.round_index)
        rewards, totals = oracle.step_round(env.config, clients, actions, order, trace.stations)
        step = env.step(actions[None])
        assert step.rewards[0] == pytest.approx([rewards.get(slot, 0) for slot in range(30)])
        assert {name: env.metrics()[0].series[name][-1] for name in totals} == pytest.approx(totals)
        channel_counts.append(totals["channels"])
    assert env.metrics()[0].deadline_misses > 0


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_parallel_env_shows_the_batched_envs_episode(scenario):
    options = {"scenario": scenario, "n_clients": 4, "max_cycles": 60}
    options |= {"departure_rate": 0.1} if scenario == "mobile" else {}
    for seed in range(1, 12):
        env = parallel_env(**options)
        batched = StationVectorEnv(2, **options)
        observations, _ = env.reset(seed=seed)
        step = batched.reset(seed - 1)
        clients = batched.simulator.traces[1].clients
        finished = set()
        while env.agents:
            while step.clients[1].max() < 0:  # an empty round
                step = batched.step(np.zeros((2, 4), int))
            slots = {f"client_{c}": slot for slot, c in enumerate(step.clients[1]) if c >= 0}
            assert env.agents == list(slots) and not finished & set(slots)
            assert all(
                (observations[a]["observation"] == step.observations[1, s]).all()
                for a, s in slots.items()
            )
            observations, rewards, terminated, truncated, _ = env.step(dict.fromkeys(slots, 1))
            step = batched.step(np.ones((2, 4), int))
            for agent, slot in slots.items():
                assert rewards[agent] == step.rewards[1, slot]
                assert terminated[agent] == step.departed[1, slot]
                assert observations[agent] in env.observation_space(agent)
                laxity = clients["laxity"][int(agent.removeprefix("client_"))]
                assert observations[agent]["observation"][Field.LEFT] == laxity
            finished |= {agent for agent in terminated if terminated[agent] or truncated[agent]}
        assert len(finished) == len(clients)


def test_seeds_replay_whole_episodes_and_actions_do_not_move_traces():
    assert data_equivalence(
        record_episode(3, departure_rate=0.05), record_episode(3, departure_rate=0.05), exact=True
    )
    assert not data_equivalence(record_episode(3), record_episode(4))
    states = []
    for action in (0, 2):
        env = StationVectorEnv(departure_rate=0.05)
        env.reset(0)
        for _ in range(50):
            env.step(np.full((1, 100), action))
        states.append(
            env.step(np.zeros((1, 100), int))
            .observations[..., [Field.LAXITY, Field.X, Field.Y]]
            .tolist()
        )
    assert states[0] == states[1]


def test_v0_keeps_its_episodes():
    env = StationVectorEnv()
    env.reset(0)
    while not env.truncated:
        env.step(np.zeros((1, 100), int))
    assert env.metrics()[0].mean_reward == pytest.approx(-0.9858068)
    assert len(env.simulator.traces[0].clients) == pytest.approx(300, abs=45)


def test_one_client_by_hand():
    env = parallel_env(scenario="static", stations=[[0, 0], [3, 0]], clients=[[1, 0, 4, 1]])
    env.reset()
    rewards = [env.step({"client_0": action})[1]["client_0"] for action in (1, 0, 2, 0, 0, 0, 0)]
    assert rewards == pytest.approx([-2, -1 / 4, -1 / 3 - 1 - 4, -1 / 4, -1 / 3, -1 / 2, -5])
    metrics = env.metrics()
    assert (metrics.alpha, metrics.gamma, metrics.deadline_misses) == (1, 16, 1)
    assert np.isnan(metrics.beta) and np.isnan(metrics.beta_total)


def test_first_fit_and_beta_by_hand():
    clients = [[0, 0, 1, bandwidth] for bandwidth in (0.1, 0.25, 0.2, 0.05, 0.3)]
    env = StationVectorEnv(scenario="static", stations=[[0, 0]], clients=clients, capacity=0.3)
    env.reset(0)
    scratch = env.simulator.state
    scratch.queue[0] = range(5)
    assert pack_first_fit(scratch, 0, 0, 5, 0.3, 1) == 3
    assert scratch.opens_channel[0].tolist() == [True, True, False, False, True]
    log = RoundLog._make(np.zeros(5) for _ in RoundLog._fields)
    log.departed_weight[:] = [0, 0.25, 0.25, 0, 0.5]
    log.reallocation_cost[:] = [1, 0, 1, 1, 0.25]
    metrics = compute_metrics(log)
    assert metrics.series["beta"] == pytest.approx([np.nan, np.nan, 2, np.nan, 0.5], nan_ok=True)
    assert (metrics.beta, metrics.beta_total) == (2, 3.25)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"laxities": (0, 2)}, "laxity"),
        ({"laxities": ()}, "laxity"),
        ({"clients": [[0, 0, 2.5, 1]]}, "laxity"),
        ({"bandwidths": (1.5,)}, "above the capacity"),
        ({"n_stations": 0}, "n_stations"),
        ({"stations": [[0, np.nan]]}, "y = nan"),
        ({"capacity": (1, 2)}, "one per station"),
        ({"energy_cost": np.nan}, "energy_cost"),
        ({"n_clients": 10**8}, "n_clients"),
        ({"scenario": "busy"}, "scenario"),
    ],
)
def test_bad_parameters(options, cause):
    with pytest.raises(ValueError, match=cause):
        parallel_env(**options)


def test_bad_actions_leave_the_state_unchanged():
    env = parallel_env(n_clients=2, max_cycles=1)
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})
    env.reset(seed=0)
    before = env.state()
    for action in (11, -1, 1.0, None, [1, 2], 10**30):
        with pytest.raises(ValueError, match="client_1 is outside the action space"):
            env.step({"client_0": 1, "client_1": action})
    with pytest.raises(ValueError, match="client_1 is missing"):
        env.step({"client_0": 1})
    with pytest.raises(ValueError, match="no agent"):
        env.step({"client_0": 1, "client_1": 1, "bob": 1})
    assert (env.state() == before).all()
    assert all(env.step({"client_0": 1, "client_1": np.int8(1)})[3].values())
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_cloned_env_is_independent(clone):
    env = parallel_env(n_clients=5, departure_rate=0.1, max_cycles=30)
    env.reset(seed=0)
    clone = clone(env)
    while env.agents:
        actions = dict.fromkeys(env.agents, 0)
        assert data_equivalence(env.step(actions), clone.step(actions), exact=True)
    assert env.metrics().alpha == clone.metrics().alpha
    assert data_equivalence(env.reset(), clone.reset(), exact=True)


@pytest.mark.parametrize("enabled", [False, True])
def test_steps_leave_the_garbage_collector_as_it_was(enabled):
    env = parallel_env(n_clients=5)
    env.reset(seed=0)
    gc.enable() if enabled else gc.disable()
    try:
        env.step(dict.fromkeys(env.agents, 0))
        assert gc.isenabled() == enabled
        with pytest.raises(ValueError, match="missing"):
            env.step({})
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_subprocess_workers(context):
    with ProcessPoolExecutor(1, multiprocessing.get_context(context)) as pool:
        assert data_equivalence(
            pool.submit(record_episode, 0).result(), record_episode(0), exact=True
        )


def test_rendering_shows_the_rounds():
    env = parallel_env(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(dict.fromkeys(env.agents, 1))
    assert before.dtype == np.uint8
    assert before.shape == (480, 1100, 3)
    assert (before != env.render()).any()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scenario", ["mobile", "poisson"])
def test_fixed_agents_are_the_vector_envs_slots(scenario):
    options = {"scenario": scenario, "n_clients": 9, "max_cycles": 200}
    checks.parallel_api_test(parallel_env(fixed_agents=True, **options), 300)
    env = parallel_env(fixed_agents=True, **options)
    batched = StationVectorEnv(**options)
    env.reset(seed=3)
    batched.reset(3)
    while not batched.truncated:
        assert env.agents == env.possible_agents
        observations, rewards, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, 1))
        step = batched.step(np.ones((1, 9), int))
        assert list(rewards.values()) == step.rewards[0].tolist() and not any(terminated.values())
        assert [info["client"] for info in infos.values()] == step.clients[0].tolist()
        assert all(value in env.observation_space(agent) for agent, value in observations.items())
        assert not step.last_observations[~step.departed].any()
    assert all(truncated.values()) and not env.agents


@pytest.mark.parametrize(
    ("options", "round_count"),
    [
        ({"n_clients": 2000}, 4000),
        ({"n_clients": 2000, "max_cycles": 1024}, 1024),
        ({"n_clients": 900, "scenario": "batched"}, 1024),
        ({"n_clients": 50}, 100),
    ],
)
def test_episode_is_extended_only_for_late_arrivals(options, round_count):
    env = StationVectorEnv(n_stations=1, **{"scenario": "uniform"} | options)
    client_ids = set()
    step = env.reset(0)
    while not env.truncated:
        client_ids.update(np.unique(step.clients).tolist())
        step = env.step(np.zeros_like(step.clients))
    assert env.simulator.round_index == round_count
    assert (len(client_ids - {-1}) == options["n_clients"]) == ("max_cycles" not in options)


def test_aec_env_plays_the_parallel_envs_episode():
    options = {"n_clients": 6, "max_cycles": 40, "departure_rate": 0.1}
    aec = station_gym.env(**options)
    parallel = parallel_env(**options)
    aec.reset(seed=0)
    parallel.reset(seed=0)
    totals = Counter()
    for agent in aec.agent_iter():
        _, reward, terminated, truncated, _ = aec.last()
        totals[agent] += reward
        aec.step(None if terminated or truncated else 2)
    while parallel.agents:
        totals.subtract(parallel.step(dict.fromkeys(parallel.agents, 2))[1])
    assert len(totals) > 12 and list(totals.values()) == pytest.approx([0] * len(totals))


def test_large_env_returns_the_last_observations_of_its_state():
    """Large arrays are copied row by row."""
    env = station_gym.StationVectorEnv(2, n_clients=1000, departure_rate=0.01, max_cycles=5)
    state = env.simulator.state
    assert state.last_observations.nbytes >= MIN_SPARSE_COPY_BYTES
    env.reset(0)
    for _ in range(4):
        step = env.step(np.zeros((2, 1000), int))
        assert step.last_observations.any()
        np.testing.assert_array_equal(step.last_observations, state.last_observations)
