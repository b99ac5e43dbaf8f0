"""Trace format 2: ids and clock times, corrupt files, and the limits of generated traces."""

import copy
import io
import pickle
import tracemalloc
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edgegym.fingerprints import compute_fingerprint
from eua_gym import Instance, Trace, TraceGenerator
from eua_gym.core.clock import format_time
from eua_gym.core.paths import Paths
from tests.golden.recordings_0_2 import RELEASE_FIXTURES

VIENNA = ZoneInfo("Europe/Vienna")
REPEATED_TIME = datetime(2026, 10, 25, 2, 30, tzinfo=VIENNA)
METADATA = {
    "user_ids": ("007", 'ü,"\n\0', "007"),
    "server_ids": ("=A1",),
    "resource_names": ("cpu",),
    "slot_seconds": 1800.0,
    "start_time": REPEATED_TIME,
}
SERVERS = [[0, 0, 100, 5, 5, 5, 5], [300, 0, 100, 5, 5, 5, 5]]


def create_trace(**metadata):
    users = [[0, 0, 1], [1, 0, 1], [2, 0, 1]]
    paths = [None, [[0, 1, 0], [9, 5, 0]], None]
    servers = [[0, 0, 9, 2]]
    return Trace(users, servers, [0, 1, 2], [3, 2, 1], [4], paths=paths, n_slots=5, **metadata)


@pytest.mark.parametrize(
    ("start_time", "expected"),
    [
        (REPEATED_TIME, "2026-10-25T02:00:00+01:00"),
        (REPEATED_TIME.replace(fold=1), "2026-10-25T03:00:00+01:00"),
        (datetime(2026, 3, 29, 1, 45, tzinfo=VIENNA), "2026-03-29T03:15:00+02:00"),
        (datetime(2026, 3, 29, 1, 45), "2026-03-29T02:15:00"),
        (datetime(2026, 1, 1, tzinfo=timezone(-timedelta(hours=3.5))), "2026-01-01T00:30:00-03:30"),
        (datetime(2026, 1, 1, 0, 0, 0, 5000, UTC), "2026-01-01T00:30:00.005000+00:00"),
        (timedelta(hours=23, minutes=45), "24:15:00"),
        (0.25, 1800.25),
        (0.0, 1800),
        (None, 1),
    ],
)
def test_metadata_survives_files_copies_and_selection(tmp_path, start_time, expected):
    metadata = METADATA | {"start_time": start_time}
    trace = create_trace(**metadata)
    trace.save(tmp_path / "trace.npz")
    loaded = Trace.load(tmp_path / "trace.npz")
    unpickled = pickle.loads(pickle.dumps(trace, protocol=2))
    for restored in (loaded, unpickled, copy.deepcopy(trace), trace.select_users(slice(None))):
        assert restored == trace
        assert repr({name: getattr(restored, name) for name in metadata}) == repr(metadata)
        assert repr(format_time(restored.compute_time(1))) == repr(expected)
    assert trace.select_users(np.array([2, 1])).user_ids == ("007", METADATA["user_ids"][1])


@pytest.mark.parametrize(
    "change",
    [
        {"user_ids": ("7", "b", "7")},
        {"server_ids": None},
        {"resource_names": ("gpu",)},
        {"slot_seconds": 60},
        {"start_time": REPEATED_TIME.replace(fold=1)},
        {"start_time": REPEATED_TIME.astimezone(UTC)},
    ],
)
def test_metadata_takes_part_in_equality_and_fingerprints(change):
    trace = create_trace(**METADATA)
    changed = create_trace(**METADATA | change)
    assert trace != changed
    assert compute_fingerprint(trace) != compute_fingerprint(changed)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"user_ids": "abc"}, "user_ids must be a sequence"),
        ({"user_ids": ["a", 2, "c"]}, r"user_ids\[1\] must be a string"),
        ({"server_ids": ["a", "b"]}, "server_ids must have 1 entries"),
        ({"slot_seconds": 0}, "slot_seconds must be a number above 0"),
        ({"start_time": 0.0}, "start_time needs slot_seconds"),
        ({"start_time": "08:00", "slot_seconds": 1}, "start_time must be a datetime"),
        ({"start_time": REPEATED_TIME, "slot_seconds": 1e12}, "outside the range of dates"),
    ],
)
def test_invalid_metadata_is_refused(metadata, message):
    with pytest.raises(ValueError, match=message):
        create_trace(**metadata)


def test_one_long_id_does_not_widen_the_others(tmp_path):
    count = 1000
    user_ids = ["x" * 10_000] + ["u"] * (count - 1)
    ones = np.ones(count)
    trace = Trace(np.ones((count, 3)), [[0, 0, 9, 2]], ones, ones, user_ids=user_ids)
    trace.save(tmp_path / "trace.npz")
    assert (tmp_path / "trace.npz").stat().st_size < 60_000


def test_format_1_loads_without_metadata_and_saves_as_format_2(tmp_path):
    source = RELEASE_FIXTURES / "trace-paths1-costs1-horizon1.npz"
    trace = Trace.load(source)
    assert [getattr(trace, name) for name in METADATA] == [None] * len(METADATA)
    trace.save(tmp_path / "trace.npz")
    with np.load(source) as old, np.load(tmp_path / "trace.npz") as new:
        assert (old["trace_format"], new["trace_format"]) == (1, 2)
        for name in set(old) - {"trace_format"}:
            np.testing.assert_array_equal(new[name], old[name], strict=True)


def save_arrays(path, trace, **changes):
    """Save the trace compressed, as format 1 was, with arrays replaced or, if None, removed."""
    trace.save(path)
    with np.load(path) as file:
        arrays = dict(file) | changes
    np.savez_compressed(path, **{key: array for key, array in arrays.items() if array is not None})


@pytest.mark.parametrize("trace_format", [1, 2])
def test_flipped_bits_and_truncation_are_refused_or_harmless(tmp_path, trace_format):
    path = tmp_path / "corrupt.npz"
    trace = create_trace(**METADATA) if trace_format == 2 else create_trace()
    trace.save(path)
    if trace_format == 1:
        save_arrays(path, trace, trace_format=1, metadata=None)
    content = path.read_bytes()
    variants = [content[:length] for length in range(0, len(content), 97)]
    # Checksums cover the members, so most flips go to the directory.
    directory_start = content.index(b"PK\1\2")
    offsets = [*range(0, directory_start, 7), *range(directory_start, len(content))]
    for offset in offsets:
        flipped = bytearray(content)
        flipped[offset] ^= 1 << offset % 8
        variants.append(flipped)
    for variant in variants:
        path.write_bytes(variant)
        try:
            loaded = Trace.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert loaded == trace


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trace_format": 3, "outages": np.ones(3)}, "format 3.*upgrade edgegym"),
        ({"trace_format": None}, "lacks the array trace_format"),
        ({"indptr": None}, "lacks the arrays indptr"),
        ({"users": np.ones((3, 3), complex)}, "users must be float64"),
        ({"users": np.array([[None]])}, "users must be float64"),
        ({"horizon": np.array([5, 5])}, "horizon must be int64 with 0 dimensions"),
        ({"arrivals": np.array([0, 1])}, r"arrivals must have shape \(3,\)"),
        ({"metadata": np.frombuffer(b"[]", np.uint8)}, "metadata must be an object"),
        ({"metadata": np.frombuffer(b'{"user_ids":[]}', np.uint8)}, "user_ids must have 3"),
    ],
)
def test_invalid_arrays_are_refused(tmp_path, changes, message):
    save_arrays(tmp_path / "bad.npz", create_trace(), **changes)
    with pytest.raises(ValueError, match=rf"bad\.npz.*{message}"):
        Trace.load(tmp_path / "bad.npz")


def test_header_that_claims_a_huge_array_is_refused(tmp_path):
    path = tmp_path / "bad.npz"
    save_arrays(path, create_trace(), users=None)
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("users.npy", header.getvalue())
    with pytest.raises(ValueError, match=r"bad\.npz.*does not match its shape"):
        Trace.load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_users": 10**9}, "n_users"),
        ({"n_slots": 10**9}, "n_slots"),
        ({"speed_range": (1e-20, 1)}, r"speed_range\[0\]"),
        ({"n_users": 30_000, "speed_range": (1, 1)}, "user-slots"),
        ({"n_users": 100, "speed_range": (1e6, 1e6)}, "number of waypoints"),
    ],
)
def test_generated_trace_over_a_limit_is_refused_before_its_allocation(options, message):
    rng = np.random.default_rng(0)
    TraceGenerator(SERVERS, 5, speed_range=(1, 1))(rng)  # Compile outside the measurement.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            TraceGenerator(SERVERS, **{"n_slots": 200_000, "mean_duration": 1e7} | options)(rng)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_generated_trace_with_long_paths_loads(tmp_path):
    trace = TraceGenerator(SERVERS, 5, speed_range=(500, 900))(np.random.default_rng(0))
    assert len(trace.paths.waypoints) > 100
    trace.save(tmp_path / "trace.npz")
    assert Trace.load(tmp_path / "trace.npz") == trace


def test_validated_arrays_are_held_to_the_size_limits():
    instance = Instance(np.ones((300, 3)), [[0, 0, 9, 2]])
    arrivals = np.zeros(300, np.int64)
    paths = Paths(np.zeros(301, np.int64), np.empty((0, 3)))
    with pytest.raises(ValueError, match="n_slots"):
        Trace.from_validated_arrays(instance, arrivals, arrivals + 1, None, 10**7 + 1)
    with pytest.raises(ValueError, match="user-slots"):
        Trace.from_validated_arrays(instance, arrivals, arrivals + 10**7, paths, 10**7)
