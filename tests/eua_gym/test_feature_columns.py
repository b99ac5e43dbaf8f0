"""user_features and server_features from the columns of a file."""

import numpy as np
import openpyxl
import pytest

from eua_gym.io import TableError, read_log, read_tables
from tests.eua_gym.log_files import get_advice, run_trace

SERVERS = "id,x,y,radius,cpu,watts,tier\ns1,0,0,900,8,120,1\ns2,500,0,900,8,80,2\n"
USERS = "id,x,y,cpu,Fee,tier\na,300,0,1,2.5,3\nb,400,0,2,-1,4\n"
SESSIONS = "user,start,end,x,y,fee\nlate,5,9,300,0,7\nskipped,,9,300,0,\nearly,1,4,400,0,-2\n"


@pytest.fixture
def read_texts(tmp_path):
    def read_files(servers=SERVERS, users=USERS, **options):
        (tmp_path / "servers.csv").write_text(servers)
        (tmp_path / "users.csv").write_text(users)
        return read_tables(tmp_path / "servers.csv", tmp_path / "users.csv", **options)

    return read_files


def test_named_columns_become_features_in_the_given_order(read_texts):
    tables = read_texts(user_features=["tier", "fee"], server_features="watts")
    instance = tables.instance()
    assert instance.user_features.tolist() == [[3, 2.5], [4, -1]]
    assert instance.server_features.tolist() == [[120], [80]]
    assert "tier" not in tables.resource_names
    assert tables.unread_columns == ["tier (servers.csv)"]


@pytest.mark.parametrize("titles", [None, []])
def test_no_column_is_a_feature_by_default(read_texts, titles):
    instance = read_texts(columns={"tier": "ignore"}, user_features=titles).instance()
    assert instance.user_features is None
    assert instance.server_features is None


def test_a_feature_keeps_its_meaning_unless_it_is_ignored(read_texts):
    servers = SERVERS.replace("tier", "gpu").replace("watts", "cost")
    users = USERS.replace("tier", "gpu")
    tables = read_texts(servers, users, server_features=["gpu", "cost"])
    assert "gpu" in tables.resource_names
    assert tables.server_costs.tolist() == [120, 80]
    tables = read_texts(servers, users, server_features=["cost"], columns={"cost": "ignore"})
    assert tables.server_costs is None
    assert tables.server_features.tolist() == [[120], [80]]


def test_a_feature_is_not_mistaken_for_a_limit_or_an_id(read_texts):
    users = "request rate,x,y,cpu\n5,300,0,1\n6,400,0,2\n"
    tables = read_texts(users=users, user_features=["request rate"])
    assert tables.user_features.tolist() == [[5], [6]]
    assert tables.user_ids == ["0", "1"]


def test_a_feature_shows_the_decimal_mark(read_texts):
    users = "x;y;cpu;fee\n300;0;1;2,5\n400;0;2;1.000\n"
    assert read_texts(users=users, user_features=["fee"]).user_features.tolist() == [[2.5], [1000]]


@pytest.mark.parametrize("cell", ["", "gold", "NaN", "inf", "5 GB", "1e16"])
def test_an_invalid_cell_names_its_file_row_and_column(read_texts, cell):
    with pytest.raises(TableError, match=r"users\.csv, row 3, column 'Fee': "):
        read_texts(users=USERS.replace("-1", cell), user_features=["tier", "fee"])


def test_a_missing_or_repeated_title_is_an_error(read_texts):
    with pytest.raises(TableError, match=r"servers\.csv, row 1, column 'fee': .* only 'id', 'x'"):
        read_texts(server_features=["fee"])
    with pytest.raises(TableError, match=r"users\.csv, row 1, column 'fee': .* several columns"):
        read_texts(users=USERS.replace("tier", "fee"), user_features=["fee"])
    with pytest.raises(ValueError, match="user_features must be column titles"):
        read_texts(user_features=np.ones((2, 1)))


def test_a_workbook_has_features(tmp_path):
    book = openpyxl.Workbook()
    for row in (["x", "y", "watts"], [0, 0, 0.5], [500, 0, 80]):
        book.active.append(row)
    book.save(tmp_path / "servers.xlsx")
    tables = read_tables(tmp_path / "servers.xlsx", server_features=["watts"])
    assert tables.server_features.tolist() == [[0.5], [80]]


def test_features_follow_the_sessions_and_the_servers_of_a_trace(tmp_path):
    servers = "id,x,y,radius,status,watts\ns1,0,0,900,down,\ns2,500,0,900,up,80\n"
    trace = run_trace(tmp_path, SESSIONS, "--user-features fee --server-features watts", servers)
    assert list(trace.user_ids) == ["early", "late"]
    assert trace.user_features.tolist() == [[-2], [7]]
    assert trace.server_features.tolist() == [[80]]
    _, tables = read_log(sessions=tmp_path / "log.csv", user_features=["fee"])
    assert tables.instance().user_features.tolist() == [[-2], [7]]


def test_a_gps_session_has_the_features_of_its_first_fix(tmp_path):
    fixes = "id,time,x,y,battery\na,4,310,0,70\nb,1,400,0,50\na,2,300,0,90\nb,3,410,0,40\n"
    servers = "id,x,y,radius\ns1,500,0,900\n"
    trace = run_trace(tmp_path, fixes, "--user-features battery", servers, kind="gps")
    assert trace.user_features.tolist() == [[50], [90]]


def test_errors_of_the_trace_command(tmp_path):
    log = SESSIONS.replace("-2", "")
    get_advice(tmp_path, log, "row 4, column 'fee': the cell is empty", "--user-features fee")
    with pytest.raises(SystemExit, match="--server-features names columns, but no servers file"):
        run_trace(tmp_path, SESSIONS, "--server-features fee")
