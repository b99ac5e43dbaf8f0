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
SCHEDULE_HEADER = ("user", "server", "start", "end", "session")
UNSERVED_HEADER = ("user", "start", "end", "reason", "session")
LOAD_HEADER = ("server", "start", "end", "users")  # Two columns per resource follow.
_TURNED_AWAY_TITLE = "turned_away_users"
_LOAD_SUFFIX = "_load"


def _list_load_titles(resource_names: Sequence[str]) -> list[str]:
    return [f"{name}{suffix}" for name in resource_names for suffix in (_LOAD_SUFFIX, "_capacity")]


def _list_resource_names(titles: Sequence[str]) -> list[str]:
    return [title.removesuffix(_LOAD_SUFFIX) for title in titles if title.endswith(_LOAD_SUFFIX)]


def build_load_header(resource_names: Sequence[str]) -> tuple[str, ...]:
    return (*LOAD_HEADER, *_list_load_titles(resource_names))


def build_server_header(
    resource_names: Sequence[str], has_costs: bool, has_status: bool
) -> tuple[str, ...]:
    header = list(SERVER_HEADER)
    if has_costs:
        header.append("cost")
    header += _list_load_titles(resource_names)
    header.append(_TURNED_AWAY_TITLE)
    header += [f"{name}_turned_away" for name in resource_names]
    if has_status:
        header.append("status")
    return tuple(header)


def _is_server_header(titles: tuple[str, ...]) -> bool:
    """Return whether titles head a server report, with any resources and optional columns."""
    names = _list_resource_names(titles)
    header = build_server_header(names, "cost" in titles, "status" in titles)
    header_of_release_0_2 = header[: header.index(_TURNED_AWAY_TITLE)]
    return bool(names) and titles in (header, header_of_release_0_2)


def _identify_report(titles: tuple[str, ...]) -> str | None:
    """Return the kind of report that has these titles, or None."""
    if titles in _ALLOCATION_HEADERS:
        return "allocation"
    if titles in _OUTAGE_HEADERS:
        return "outages"
    if titles == SCHEDULE_HEADER:
        return "schedule"
    if titles == UNSERVED_HEADER:
        return "unserved"
    if titles == build_load_header(_list_resource_names(titles)):
        return "loads"
    return "servers" if _is_server_header(titles) else None


def _read_workbook_titles(path: Path) -> tuple[str, ...]:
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


def check_workbook(path: Path, header: Sequence[str]) -> None:
    """Raise if path is a workbook other than an earlier report of the kind that has header."""
    if path.suffix.lower() != ".xlsx" or not path.exists() or not path.stat().st_size:
        return
    kind = _identify_report(_read_workbook_titles(path))
    if kind is None or kind != _identify_report(tuple(header)):
        raise FileExistsError(
            f"{path} is a workbook with other content, which would be lost: choose another name"
        )
