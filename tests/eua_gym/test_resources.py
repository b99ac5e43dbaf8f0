import gymnasium
import pytest

import agents
from eua_gym.io import TableError, read_tables


@pytest.fixture
def read(tmp_path):
    """Read one site and its users. Each argument is titles, then a row of cells per line."""

    def read_files(servers, users, **options):
        for name, text in (("servers", servers), ("users", users)):
            header, *rows = text.split("\n")
            lines = [f"x,y,{header}", *(f"0,0,{row}" for row in rows)]
            (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        return read_tables(tmp_path / "servers.csv", tmp_path / "users.csv", **options)

    return read_files


def count_served(tables):
    return int((agents.load("mcf").allocate(tables.instance()) >= 0).sum())


@pytest.mark.parametrize(
    ("servers", "users", "resource", "expected_share"),
    [
        ("memory (GB)\n4", "memory (MB)\n512", "memory", 1 / 8),
        ("ram_mb\n4096", "ram_gb\n0.5", "memory", 1 / 8),
        ("memory\n4Gi", "memory\n512Mi", "memory", 1 / 8),
        ("memory (GiB)\n4", "memory\n512 MB", "memory", 1 / 8),
        ("disk (TB)\n2", "disk (GB)\n250", "storage", 1 / 8),
        ("storage (GiB)\n1", "storage (MB)\n1", "storage", 1e6 / 2**30),
        ("bandwidth (Gbps)\n1", "bandwidth (MB/s)\n25", "bandwidth", 1 / 5),
        ("cpu (cores)\n4", "cpu (millicores)\n500", "cpu", 1 / 8),
        ("cpu_m\n4000", "cpu (vCPU)\n0.5", "cpu", 1 / 8),
        ("cpu\n4", "cpu\n500m\n2", "cpu", 1 / 8),
        ("memory\n4G", "memory\n500M", "memory", 1 / 8),
        ("cpu_cores\n4", "cpu_mcores\n500", "cpu", 1 / 8),
        ("num_cores\n4", "num_cores\n0.5", "num cores", 1 / 8),
        ("cpu (GHz)\n4", "cpu (MHz)\n500", "cpu", 1 / 8),
        ("cores\n4", "millicores\n500", "cores", 1 / 8),
        ("gpu\n8", "GPU\n1", "gpu", 1 / 8),
    ],
)
def test_demand_is_converted_to_the_capacitys_unit(servers, users, resource, expected_share, read):
    tables = read(servers, users)
    index = tables.resource_names.index(resource)
    assert tables.users[0, 2 + index] / tables.servers[0, 3 + index] == pytest.approx(
        expected_share
    )


@pytest.mark.parametrize(
    ("servers", "users", "message"),
    [
        ("memory\n4", "memory (MB)\n512", r"servers.csv, .*no unit.*'memory=memory \(UNIT\)'"),
        ("memory\n4 GB", "memory\n1 GB\n512", "users.csv, row 3, .*the cell has no unit"),
        ("cpu (millicores)\n4000", "cpu\n2", "users.csv, .*'millicores' seems wrong"),
        ("rent,currency\n100,EUR\n600,JPY", "cpu\n1", "one currency"),
        ("rent,billing_period\n100,month\n600,year", "cpu\n1", "for one period"),
        ("active\ntrue\nfalse", "cpu\n1", "--column 'active=status'"),
        ("lon_dir\nW", "cpu\n1", "negative degrees"),
        ("memory,memory unit\n4,GB\n512,MB", "memory\n1", "write it in each cell"),
        ("gpu\n4", "gpus\n1", "--column 'gpu=gpus'"),
        ("max_users\n1", "altitude\n1", "each user with --demand"),
        ("cpu\n4", "cpu\n2k", "users.csv, row 2, .*'2k' is unknown"),
        ("cpu (cores)\n4", "cpu (%)\n50", "the conversion is unknown"),
        ("radius\n9", "memory (MB)\n512", "row 2, .*default capacity of 35.*--capacity"),
        ("cost\n€9\n$9", "cpu\n1", "row 3, .*in USD, and an earlier one in EUR"),
        ("cost\n1.2k", "cpu\n1", "row 2, .*not an amount of money"),
    ],
)
def test_ambiguous_amount_is_refused(servers, users, message, read):
    with pytest.raises(TableError, match=message):
        read(servers, users)


@pytest.mark.parametrize(
    "cell", ["€1200.5", "1200.50 €", '"$1,200.50"', "CHF 1'200.50", "1200.5 EUR"]
)
def test_rent_may_have_a_currency(cell, read):
    assert read(f"rent\n{cell}", "cpu\n1").server_costs.tolist() == [1200.5]


@pytest.mark.parametrize("title", ["latency_ms", "frequency_mhz", "licenses"])
def test_unknown_column_is_a_resource_only_on_request(title, read):
    files = (f"cpu,{title}\n16,3500", f"cpu,{title}" + "\n1,3500" * 3)
    with pytest.raises(
        TableError, match=f"no known resource. Skip it with --column '{title}=ignore'"
    ):
        read(*files)
    assert count_served(read(*files, columns={title: "ignore"})) == 3
    assert count_served(read(*files, columns={title: title})) == 1


@pytest.mark.parametrize(
    ("servers", "users", "options", "expected"),
    [
        ("cpu,bandwidth (Gbps)\n16,1", "cpu" + "\n1" * 3, {}, 3),
        ("cpu\n1", "altitude" + "\n1" * 3, {}, 3),
        ("cpu\n2", "altitude" + "\n1" * 3, {"demand": 1}, 2),
        ("altitude\n1", "cpu" + "\n1" * 3, {"capacity": 2}, 2),
        ("cpu\n16", "cpu,memory (MB)" + "\n1,512" * 3, {}, 3),
        ("altitude\n1", "altitude" + "\n1" * 9, {}, 8),
    ],
)
def test_default_applies_only_against_a_default(servers, users, options, expected, read):
    assert count_served(read(servers, users, **options)) == expected


def test_capacity_option_needs_demands(read):
    with pytest.raises(ValueError, match=r"users\.csv has no demands; give them with --demand"):
        read("altitude\n1", "altitude\n1", capacity=3)


def test_column_option_applies_to_one_file(read):
    tables = read("size\n8", "size\n2", columns={"servers:size": "radius", "users.csv:size": "cpu"})
    assert (tables.servers[0, 2], tables.users[0, 2]) == (8, 2)


def test_site_list_with_one_position_column(tmp_path):
    sites = "code_site,geom\nA_01,POINT(8.6 50.1)\nnowhere,POINT(0 0)\nB_02,POINT(8.61 50.11)\n"
    (tmp_path / "servers.csv").write_text(sites)
    (tmp_path / "users.csv").write_text("u1;50,1002;8,6001\nu2;50,1101;8,6103\nu3;0;0\n")
    tables = read_tables(tmp_path / "servers.csv", tmp_path / "users.csv", header="id,lat,lon")
    assert (tables.server_ids, tables.user_ids) == (["A_01", "B_02"], ["u1", "u2", "u3"])
    assert agents.load("mcf").allocate(tables.instance()).tolist() == [0, 1, -1]
    assert "1 server at 0, 0 skipped" in tables.defaults_applied
    assert "1 user at 0, 0, outside all coverage" in tables.defaults_applied


def test_header_option_keeps_every_row(tmp_path):
    path = tmp_path / "servers.csv"
    path.write_text("Sites\ns1,48.2,16.37\ns2,48.2,16.38,x\n")
    assert read_tables(path, header="id,lat,lon,ignore").server_ids == ["s1", "s2"]
    path.write_text("s1,POINT(16.37 48.2)\ns2,POINT(16.38 48.2)\n")
    with pytest.raises(TableError, match=r"the first has 's1, POINT.*--header"):
        read_tables(path)
    assert read_tables(path, header="id,position").server_ids == ["s1", "s2"]


def test_position_column_keeps_its_unit_and_reference_system(tmp_path):
    path = tmp_path / "servers.csv"
    path.write_text("id,position (km)\ns1,1 2\n")
    assert read_tables(path).servers[0, :2].tolist() == [1000, 2000]
    path.write_text("id,geom\ns1,SRID=3857;POINT(10 20)\n")
    with pytest.raises(TableError, match="must be WGS 84"):
        read_tables(path)
    assert read_tables(path, coordinates="meters").servers[0, :2].tolist() == [10, 20]


@pytest.mark.parametrize(("up", "down"), [("true", "False"), ("1", "0")])
def test_boolean_column_maps_to_the_status(up, down, read):
    tables = read(f"active\n{up}\n{down}", "cpu\n1", columns={"active": "status"})
    assert tables.is_down.tolist() == [False, True]


def test_online_env_does_not_charge_a_rent_per_slot(tmp_path):
    path = tmp_path / "servers.csv"
    path.write_text("x,y,radius,cpu,memory,storage,bandwidth,rent\n0,0,99,9,9,9,9,900\n")
    with pytest.raises(ValueError, match="'rent': a rent would be charged in every slot"):
        gymnasium.make("EUA-Online-v0", servers=path)
