"""The trace file: a NumPy archive that holds no code.

Format 1 has the numeric arrays. Format 2 adds the features, and `metadata`: a JSON object as bytes.
"""

import io
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edgegym.files import write_atomically
from edgegym.validation import check_count

TRACE_FORMAT = 2
MAX_FILE_BYTES = 2_000_000_000
# The dtype and the number of dimensions of each array.
ARRAY_TYPES = {
    "trace_format": (np.int64, 0),
    "users": (np.float64, 2),
    "servers": (np.float64, 2),
    "arrivals": (np.int64, 1),
    "durations": (np.int64, 1),
    "metadata": (np.uint8, 1),
    "server_costs": (np.float64, 1),
    "user_features": (np.float64, 2),
    "server_features": (np.float64, 2),
    "horizon": (np.int64, 0),
    "indptr": (np.int64, 1),
    "waypoints": (np.float64, 2),
}
REQUIRED_ARRAYS = ("users", "servers", "arrivals", "durations", "metadata")
# A zip archive ends with this record. The unpacked field is its number of members.
END_RECORD = struct.Struct("<10xH10x")
# What zipfile, NumPy's header parser, json and zoneinfo raise for corrupt content.
_CONTENT_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    tokenize.TokenError,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def write_trace_file(path: str | Path, arrays: dict[str, np.ndarray]) -> None:
    """Write the arrays uncompressed, as deflating coordinates is slow and saves little."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, trace_format=np.int64(TRACE_FORMAT), **arrays)
    check_count(f"the size of {path} in bytes", buffer.tell(), 1, MAX_FILE_BYTES)
    write_atomically(path, buffer.getvalue())


@contextmanager
def open_trace_file(path: str | Path) -> Iterator[dict[str, np.ndarray]]:
    """Yield the arrays in the current format. Errors, also the block's, name the file."""
    with open(path, "rb") as file:
        try:
            yield _read_arrays(file)
        except _CONTENT_ERRORS as error:
            cause = str(error) or type(error).__name__
            raise ValueError(
                f"{path} is not a trace file that can be read ({cause:.300}); "
                "`edgegym trace` converts a log to one"
            ) from None


def migrate_from_format_1(arrays: dict[str, np.ndarray]) -> None:
    """Update the arrays in place. Format 1 had no ids and no clock."""
    arrays["metadata"] = np.frombuffer(b"{}", np.uint8)


def _read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        # zipfile silently skips the directory entries behind a corrupt length field.
        file.seek(-END_RECORD.size, os.SEEK_END)
        if END_RECORD.unpack(file.read()) != (len(members),):
            raise ValueError("its zip directory is corrupt")
        unpacked_size = sum(info.file_size for info in members.values())
        check_count("its unpacked size in bytes", unpacked_size, 1, MAX_FILE_BYTES)
        if "trace_format" not in members:
            raise ValueError("it lacks the array trace_format")
        trace_format = int(_read_array(archive, members["trace_format"], "trace_format"))
        if trace_format > TRACE_FORMAT:
            raise ValueError(
                f"it has format {trace_format}, and this version reads up to {TRACE_FORMAT}: "
                "upgrade edgegym"
            )
        check_count("trace_format", trace_format, 1, TRACE_FORMAT)
        arrays = {name: _read_array(archive, info, name) for name, info in members.items()}
    if trace_format == 1:
        migrate_from_format_1(arrays)
    has_paths = "indptr" in arrays or "waypoints" in arrays
    required = REQUIRED_ARRAYS + (("indptr", "waypoints") if has_paths else ())
    if missing := [name for name in required if name not in arrays]:
        raise ValueError(f"it lacks the arrays {', '.join(missing)}")
    return arrays


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> np.ndarray:
    """Verify the member's checksum, then its header. np.load would do neither in advance."""
    if name not in ARRAY_TYPES:
        raise ValueError(f"it has the unknown array {name!r}")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has the unknown compression method {member.compress_type}")
    with archive.open(member) as stream:
        content = stream.read(member.file_size)
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(header)
    expected_dtype, dimension_count = ARRAY_TYPES[name]
    if dtype.newbyteorder("=") != expected_dtype or len(shape) != dimension_count:
        raise ValueError(
            f"{name} must be {np.dtype(expected_dtype)} with {dimension_count} dimensions, "
            f"got {dtype} of shape {shape}"
        )
    byte_count = len(content) - header.tell()
    if math.prod(shape) * dtype.itemsize != byte_count:
        raise ValueError(f"{name} has {byte_count:,} bytes, which does not match its shape {shape}")
    values = np.frombuffer(content, dtype, offset=header.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C")
