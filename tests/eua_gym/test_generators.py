from pathlib import Path

import numpy as np
import pooch
import pytest

from benchmarks.oracles import eua as oracle
from eua_gym import (
    HotspotGenerator,
    InfeasibleAllocation,
    Instance,
    RandomCityGenerator,
    Scenario,
    score,
)
from eua_gym.generators import cities


def test_melbourne_has_the_papers_servers(data_file):
    expected = np.loadtxt(data_file("paper-servers.csv"), delimiter=",", skiprows=1)
    assert Scenario("melbourne").servers == pytest.approx(expected, abs=1e-5)
    counts = [len(Scenario("melbourne", server_fraction=k / 10).servers) for k in range(1, 11)]
    assert counts == [8, 25, 40, 56, 65, 79, 89, 98, 112, 125]


def test_missing_damaged_and_undownloadable_data(monkeypatch, tmp_path):
    monkeypatch.setenv("EUA_DATA_DIR", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=cities.SITE_FILENAME):
        Scenario("melbourne")
    (tmp_path / cities.SITE_FILENAME).write_text("SITE_ID,LATITUDE,LONGITUDE\n1,2,3\n")
    with pytest.raises(ValueError, match="damaged"):
        Scenario("melbourne")

    monkeypatch.delenv("EUA_DATA_DIR")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")

    def write_truncated_file(self, url, file, *_, **__):
        Path(file).write_text("SITE_ID")

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", write_truncated_file)
    with pytest.raises(FileNotFoundError, match=r"download failed(?s:.*)cache"):
        Scenario("melbourne")
    assert not list((tmp_path / "cache").iterdir())


def test_builtin_city_is_as_dense_as_melbourne():
    sites = cities.generate_builtin_sites()
    nearest = np.sort(np.linalg.norm(sites[:, None] - sites, axis=2))[:, 1]
    assert np.percentile(nearest, [10, 50, 90]) == pytest.approx([15, 43, 96], rel=0.1)
    covering = np.diff(Scenario(n_users=20_000).sample(0).coverage.indptr)
    assert covering.mean() == pytest.approx(2.9, abs=0.15) and covering.min() == 1


def test_v0_keeps_its_instances():
    instance = Scenario().sample(0)
    assert (instance.servers.sum(), instance.users.sum()) == pytest.approx((101437.921, 638765.972))
    assert np.unique(instance.users[:, 2], return_counts=True)[1].tolist() == [166, 166, 168]


def test_users_are_uniform_over_the_union_of_discs():
    # Two unit discs one radius apart, and a far one of radius 2.
    servers = [[0, 0, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 1, 1], [1e6, 0, 2, 1, 1, 1, 1]]
    instance = Scenario(servers=servers, n_users=100_000).sample(0)
    lens = 2 * np.pi / 3 - np.sqrt(3) / 2
    area = 6 * np.pi - lens
    assert np.mean(np.diff(instance.coverage.indptr) == 2) == pytest.approx(lens / area, abs=0.003)
    assert np.mean(instance.users[:, 0] > 10) == pytest.approx(4 * np.pi / area, abs=0.005)


def test_coverage_equals_the_dense_answer():
    instances = [oracle.make_degenerate_instance(seed) for seed in range(500)]
    for instance in [*instances, oracle.make_small_instance(0, 300, 200), Scenario().sample(0)]:
        starts, servers = instance.coverage
        found = [part.tolist() for part in np.split(servers, starts[1:-1])]
        assert found == [
            oracle.list_covering_servers(instance, user) for user in range(instance.n_users)
        ]


def test_score_by_hand():
    users = [[0, 0, 1, 2, 1, 2], [1, 0, 2, 3, 3, 4], [50, 0, 5, 7, 6, 6], [0, 1, 9, 9, 9, 9]]
    instance = Instance(users, [[0, 0, 5, 6, 10, 8, 12], [50, 0, 5, 9, 9, 9, 9]])
    assert vars(score(instance, [0, 0, -1, -1], 0.2)) == pytest.approx(
        {"allocated": 0.5, "servers_used": 0.5, "utilization": 0.5, "reward": 0.5}
    )
    for allocation, cause in (
        ([1, 0, 1, -1], "server 1 does not cover user 0"),
        ([0, 0, 1, 0], "server 0 is over capacity"),
        ([0, 0, 2, -1], "user 2 is on server 2"),
        ([0, 0], "shape"),
        ([0.0, 0, 1, -1], "integers"),
    ):
        with pytest.raises(InfeasibleAllocation, match=cause):
            score(instance, allocation)


def test_an_instance_cannot_change_under_its_coverage():
    users = np.ones((2, 6))
    instance = Instance(users, np.ones((1, 7)))
    users[0, 0] = 99
    assert instance.users[0, 0] == 1
    with pytest.raises(ValueError, match="read-only"):
        instance.users[0, 0] = 99


def test_hotspot_users_are_clustered():
    def count_in_busiest_cell(generator):
        users = generator(np.random.default_rng(0)).users
        return np.unique(users[:, :2] // 100, axis=0, return_counts=True)[1].max()

    assert count_in_busiest_cell(HotspotGenerator(spread=30)) > 2 * count_in_busiest_cell(
        Scenario().sample
    )


def test_random_cities_of_version_2_vary_more_in_server_size():
    def get_max_size_ratio(version):
        instances = map(RandomCityGenerator(version), np.random.default_rng(0).spawn(100))
        return max(
            one.capacities.sum(1).max() / np.median(one.capacities.sum(1)) for one in instances
        )

    assert get_max_size_ratio(1) < 10 < get_max_size_ratio(2)
