"""The headers of the reports, by which a workbook is recognized as an earlier report."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

ALLOCATION_HEADER = (
    "user",
    "server",
    "reason",
    "distance_m",
    "blocking_resource",
    "nearest_server",
    "nearest_distance_m",
    "excluded_by",
)
# The headers of releases 0.1.0 and 0.2.0, and the current one.
_ALLOCATION_HEADERS = (ALLOCATION_HEADER[:2], ALLOCATION_HEADER[:4], ALLOCATION_HEADER)
SERVER_HEADER = ("server", "users", "limiting_resource", "limiting_load_percent")
OUTAGE_HEADER = ("server", "users", "lost", "taken_by", "other_moves", "activated")
OUTAGE_HEADER_WITH_RENT = (*OUTAGE_HEADER, "added_rent")
_OUTAGE_HEADERS = (OUTAGE_HEADER, OUTAGE_HEADER_WITH_RENT)
_TURNED_AWAY_TITLE = "turned_away_users"
_LOAD_SUFFIX = "_load"


def build_server_header(
    resource_names: Sequence[str], has_costs: bool, has_status: bool
) -> tuple[str, ...]:
    header = list(SERVER_HEADER)
    if has_costs:
        header.append("cost")
    for name in resource_names:
        header += [f"{name}{_LOAD_SUFFIX}", f"{name}_capacity"]
    header.append(_TURNED_AWAY_TITLE)
    header += [f"{name}_turned_away" for name in resource_names]
    if has_status:
        header.append("status")
    return tuple(header)


def _is_server_header(titles: tuple[str, ...]) -> bool:
    """Return whether titles head a server report, with any resources and optional columns."""
    names = [title.removesuffix(_LOAD_SUFFIX) for title in titles if title.endswith(_LOAD_SUFFIX)]
    header = build_server_header(names, "cost" in titles, "status" in titles)
    header_of_release_0_2 = header[: header.index(_TURNED_AWAY_TITLE)]
    return bool(names) and titles in (header, header_of_release_0_2)


def _identify_report(titles: tuple[str, ...]) -> str | None:
    """Return the kind of report that has these titles, or None."""
    if titles in _ALLOCATION_HEADERS:
        return "allocation"
    if titles in _OUTAGE_HEADERS:
        return "outages"
    return "servers" if _is_server_header(titles) else None


def read_workbook_titles(path: Path) -> tuple[str, ...]:
    """Return the first row of a workbook that has one worksheet, or else ()."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True)
    except zipfile.BadZipFile, KeyError, OSError:
        return ()
    has_one_worksheet = len(book.sheetnames) == 1 and book.worksheets
    titles = next(book.worksheets[0].values, ()) if has_one_worksheet else ()
    book.close()
    return tuple(map(str, titles))


def is_earlier_report(path: Path, header: Sequence[str]) -> bool:
    """Return whether the workbook at path is a report of the same kind as one with header."""
    kind = _identify_report(read_workbook_titles(path))
    return kind is not None and kind == _identify_report(tuple(header))
