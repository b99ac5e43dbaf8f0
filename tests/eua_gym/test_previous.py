"""Matching an earlier allocation to the current files."""

import numpy as np
import pytest

from eua_gym.io import TableError, read_tables


@pytest.fixture
def read(tmp_path):
    def read_ids(server_ids, user_ids):
        """Return tables with one position. For None, the file has three rows and no ids."""
        paths = [tmp_path / "servers.csv", tmp_path / "users.csv"]
        for path, ids in zip(paths, (server_ids, user_ids), strict=True):
            if ids is None:
                path.write_text("lat,lon\n" + "48.2,16.37\n" * 3)
            else:
                path.write_text("id,lat,lon\n" + "".join(f'"{name}",48.2,16.37\n' for name in ids))
        return read_tables(*paths)

    return read_ids


def write_previous(directory, text, suffix=".csv"):
    path = directory / f"previous{suffix}"
    path.write_text(text)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".geojson", ".GeoJSON"])
def test_each_output_format_is_read(suffix, read, tmp_path):
    path = tmp_path / f"previous{suffix}"
    before = read(["007", "=1+1", "removed"], ["001", "@home", "a;b, ü", "cloud", "gone", "'=x"])
    before.write_allocation(path, np.array([0, 1, 2, -1, 2, 0]))
    tables = read(["=1+1", "007"], ["new", "'=x", "cloud", "a;b, ü", "@home", "001"])
    previous = tables.match_previous(path)
    assert previous.servers.tolist() == [-1, 1, -1, -2, 0, 1]
    assert previous.unmatched_user_count == 1
    assert previous.unmatched_server_count == 1
    assert tables.read_previous(path).tolist() == previous.servers.tolist()


def test_columns_are_found_by_name(read, tmp_path):
    path = write_previous(tmp_path, "nearest_server,Server ID,note,User\nA,B,x,u\nA,,y,v")
    assert read(["A", "B"], ["u", "v"]).read_previous(path).tolist() == [1, -1]


def test_allocation_without_served_users_matches(read, tmp_path):
    path = write_previous(tmp_path, "user,server\nu,\n")
    assert read(["A"], ["u"]).read_previous(path).tolist() == [-1]


def test_ids_that_differ_in_leading_zeros_stay_distinct(read, tmp_path):
    path = write_previous(tmp_path, "user,server\n01,A\n1,A\n")
    assert read(["A"], ["01"]).match_previous(path).unmatched_user_count == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,7\n2,7", "row 2, column 'user': no row matches.*'1'.*'001'.*leading zeros"),
        ("001,\n002,7", "row 3, column 'server': no row matches.*'7'.*'007'.*leading zeros"),
        ("120,007\n2,007", "row 3, column 'user': the users file has no such id.*leading zeros"),
        ("u,007\nv,007", "row 2, column 'user': no row matches.*such as 'u'$"),
        ("001,\n002,A", "row 3, column 'server': no row matches.*such as 'A'.*'down'"),
    ],
)
def test_mismatched_ids_are_an_error(rows, message, read, tmp_path):
    path = write_previous(tmp_path, f"user,server\n{rows}")
    with pytest.raises(TableError, match=f"previous.csv, {message}"):
        read(["007", "012"], ["001", "002", "120"]).match_previous(path)


def test_row_numbers_are_not_matched(read, tmp_path):
    path = write_previous(tmp_path, "user,server\n0,0\n1,1\n2,2")
    ids = ["0", "1", "2"]
    assert read(ids, ids).read_previous(path).tolist() == [0, 1, 2]
    with pytest.raises(TableError, match=r"cannot be matched, as .*servers.csv has no server ids"):
        read(None, ids).read_previous(path)
    with pytest.raises(TableError, match=r"cannot be matched, as .*users.csv has no user ids"):
        read(ids, None).read_previous(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,server\nu,A", "is not an allocation in GeoJSON: .*line 1 column 1"),
        ("[]", "is not a GeoJSON FeatureCollection"),
        ('{"features": []}', "is not a GeoJSON FeatureCollection"),
        ('{"features": [["u", "A"]]}', "is not a GeoJSON FeatureCollection"),
        ('{"features": [{"type": "Feature", "properties": null}]}', "'user' and 'server'"),
        ('{"features": [{"type": "Feature", "properties": {"server": "A"}}]}', "'user' and"),
    ],
)
def test_other_geojson_is_an_error(text, message, read, tmp_path):
    path = write_previous(tmp_path, text, ".geojson")
    with pytest.raises(TableError, match=f"previous.geojson .*{message}"):
        read(["A"], ["u"]).read_previous(path)
