"""Decides which resources the files have, and reads their capacities and demands.

files maps a role, "server" or "user", to its file. It lacks a role that is absent or an array.
A function that assumes a value appends a description to defaults_applied.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from edgegym.validation import check_number
from eua_gym.core.instance import MAX_RESOURCES, STANDARD_RESOURCES
from eua_gym.io import units
from eua_gym.io.columns import ColumnFile
from eua_gym.io.titles import IGNORE, Column

DEFAULT_AMOUNTS = {"server": (35.0, 35.0, 35.0, 35.0), "user": (2.0, 3.0, 3.0, 4.0)}
AMOUNT_OPTIONS = {"server": "capacity", "user": "demand"}
MIN_UNIT_FACTOR = 8  # Between two units of one resource: bytes and bits.
MAX_SMALL_DEMAND = 16  # Demands up to this are in cores or GB, rather than millicores or MB.
OTHER_ROLE = {"server": "user", "user": "server"}
type Amounts = float | Sequence[float] | None


class _Amounts(NamedTuple):
    """One resource in one file."""

    values: np.ndarray  # (n_rows,)
    unit: str = ""
    column: Column | None = None
    is_default: bool = False


def read_resources(
    files: Mapping[str, ColumnFile],
    roles: Collection[str],
    options: Mapping[str, Amounts],
    defaults_applied: list[str],
) -> tuple[tuple[str, ...], dict[str, list[np.ndarray]]]:
    """Return the R resource names, and by role the R (n_rows,) columns of each file.

    roles includes those that are arrays. options has the option capacity or demand by role.
    """
    option_amounts = {
        role: _expand_option(role, option, files.get(role))
        for role, option in options.items()
        if option is not None
    }
    custom_names = _list_custom_names(files)
    given_names = {}
    for role in roles:
        is_complete = role not in files or role in option_amounts
        names = [
            name for name in STANDARD_RESOURCES if is_complete or files[role].has_columns(name)
        ]
        given_names[role] = names + custom_names
    if "server" in option_amounts and given_names.get("user") == []:
        raise ValueError(
            f"--capacity has no effect, as {files['user'].sheet.path} has no demands; give them "
            "with --demand, in the units of the capacities"
        )
    names = [
        name
        for name in STANDARD_RESOURCES
        if not custom_names or any(name in names for names in given_names.values())
    ]
    names += custom_names
    if len(names) > MAX_RESOURCES:
        raise ValueError(
            f"the files have {len(names)} resources ({', '.join(names)}), and the limit is "
            f"{MAX_RESOURCES}; skip a column with --column 'TITLE=ignore'"
        )

    columns: dict[str, list[np.ndarray]] = {role: [] for role in files}
    for name in names:
        reason = _explain_no_limit(name, given_names, files)
        if reason:
            defaults_applied.append(f"{name} is no limit, as {reason}")
        elif name in custom_names:
            defaults_applied.append(f"{name} is a resource, as both files have it")
        amounts = {}
        for role, file in files.items():
            if column := file.find_column(name):
                amounts[role] = _read_amounts(file, column)
                if reason and role == "user":
                    amounts[role].values[:] = 0
            elif reason:
                amounts[role] = _Amounts(np.zeros(file.sheet.row_count))
            else:
                index = STANDARD_RESOURCES.index(name)
                amount = option_amounts.get(role, DEFAULT_AMOUNTS[role])[index]
                defaults_applied.append(f"{role} {name} {amount:g}")
                values = np.full(file.sheet.row_count, amount)
                amounts[role] = _Amounts(values, is_default=role not in option_amounts)
        if len(amounts) == len(OTHER_ROLE) and not reason:
            _convert_demands(name, files, amounts, defaults_applied)
        for role in files:
            columns[role].append(amounts[role].values)
    return tuple(names), columns


def _expand_option(
    role: str, option: float | Sequence[float], file: ColumnFile | None
) -> list[float]:
    """Return the amount of each standard resource for a file that lacks its column."""
    name = AMOUNT_OPTIONS[role]
    if np.size(option) not in (1, len(STANDARD_RESOURCES)):
        raise ValueError(f"{name} must be one number or four ({', '.join(STANDARD_RESOURCES)})")
    for amount in np.ravel(option).tolist():
        check_number(name, amount)
    if file is None or file.has_columns(*STANDARD_RESOURCES):
        raise ValueError(f"--{name} has no effect: it fills in columns that a {role}s file lacks")
    return np.full(len(STANDARD_RESOURCES), option, float).tolist()


def _explain_no_limit(
    name: str, given_names: Mapping[str, list[str]], files: Mapping[str, ColumnFile]
) -> str | None:
    """Return why a resource limits nothing, or None if it is a limit.

    A default demand applies only against a default capacity, and a default capacity only if none
    is given. Without users, an env generates them, with demands for every standard resource.
    """
    if "user" not in given_names or not any(given_names.values()):
        return None
    has_capacity = name in given_names["server"]
    if name not in given_names["user"]:
        if has_capacity:
            return f"{files['user'].sheet.path.name} has no demand for it (--demand gives one)"
        return "neither file has it"
    if not has_capacity and given_names["server"] and "user" in files:
        return f"{files['server'].sheet.path.name} has no capacity for it (--capacity gives one)"
    return None


def _list_custom_names(files: Mapping[str, ColumnFile]) -> list[str]:
    """Return the other resources of both files. Raise for a column that may or may not be one."""
    if len(files) < len(OTHER_ROLE):
        return []
    user_columns = {column.name: column for column in _list_possible_resources(files["user"])}
    names = []
    for column in _list_possible_resources(files["server"]):
        user_column = user_columns.get(column.name)
        if user_column is None:
            continue
        if not (column.has_resource_name() or column.is_mapped or user_column.is_mapped):
            is_server_feature = column in files["server"].feature_columns
            if is_server_feature or user_column in files["user"].feature_columns:
                continue
            titles = dict.fromkeys([column.title.lower(), user_column.title.lower()])
            skip_options = " ".join(f"--column '{title}={IGNORE}'" for title in titles)
            raise files["server"].make_header_error(
                f"both files have this column, but it is no known resource. Skip it with "
                f"{skip_options}. Only if a server's users share its amount, as they share memory, "
                f"pass {files['server'].format_option(column, column.name)}",
                column,
            )
        names.append(column.name)
    return list(dict.fromkeys(names))


def _list_possible_resources(file: ColumnFile) -> list[Column]:
    return [column for column in file.list_unread_numeric_columns() if column.may_be_resource()]


def _read_amounts(file: ColumnFile, column: Column) -> _Amounts:
    """Read a column in its title's unit, or else in that of its cells."""
    values, rows_by_unit = file.read_quantities(column)
    cells = file.get_cells(column)
    cell_units = list(filter(None, rows_by_unit))
    target = column.unit or next(iter(cell_units), "")
    is_core_count = units.is_processor_count(column.name) and target.lower() in units.CORES_PER_UNIT
    if not column.unit and is_core_count:
        target = units.CORES  # As in Kubernetes, where 2 is two cores and 500m half of one.
    elif not column.unit and target and "" in rows_by_unit:
        problem = f"the cell has no unit, and another has {target!r}; state the unit in the title"
        raise cells.make_error(problem, rows_by_unit[""][0])
    for unit in cell_units:
        rows = rows_by_unit[unit]
        factor = units.get_conversion_factor(unit, target, column.name)
        is_known = unit == column.unit or units.is_resource_unit(unit, column.name)
        if factor is None or not is_known:
            problem = f"the unit of {cells.quote_text(rows[0])} is unknown, or not that of the rest"
            raise cells.make_error(problem, rows[0])
        values[rows] *= factor
    return _Amounts(values, target, column)


def _convert_demands(
    name: str,
    files: Mapping[str, ColumnFile],
    amounts: Mapping[str, _Amounts],
    defaults_applied: list[str],
) -> None:
    """Convert the users' amounts of a resource to the servers' unit, in place."""
    capacity = amounts["server"]
    demand = amounts["user"]
    if demand.column is None:
        return
    user_file = files["user"]
    if capacity.is_default:
        user_file.get_cells(demand.column).check_rows(
            demand.values > capacity.values[0],
            f"the demand must not exceed the default capacity of {capacity.values[0]:g}",
            "give the servers' capacity in a column or with --capacity",
        )
    if capacity.column is None:
        return
    factor = units.get_conversion_factor(demand.unit, capacity.unit, name)
    if factor is None:
        raise user_file.make_header_error(
            f"the unit is {demand.unit!r}, but {files['server'].sheet.path} has it in "
            f"{capacity.unit!r}, and the conversion is unknown or ambiguous; use one unit in both",
            demand.column,
        )
    demand.values[:] *= factor
    if factor < 1:
        larger_unit = "core" if capacity.unit == units.CORES else capacity.unit
        defaults_applied.append(f"1 {larger_unit} of {name} is {1 / factor:g} {demand.unit}")
    elif factor > 1:
        defaults_applied.append(f"1 {demand.unit} of {name} is {factor:g} {capacity.unit}")
    elif bool(demand.unit) != bool(capacity.unit):
        unit = demand.unit or capacity.unit
        defaults_applied.append(f"{name} is in {unit} in both files")
        is_too_large = np.median(demand.values) > MIN_UNIT_FACTOR * capacity.values.max()
        is_too_small = (
            not demand.unit
            and units.is_small_unit(unit, name)
            and 0 < demand.values.max() <= MAX_SMALL_DEMAND
        )
        if is_too_large or is_too_small:
            file = files["server"] if demand.unit else user_file
            column = capacity.column if demand.unit else demand.column
            option = file.format_option(column, f"{name} (UNIT)")
            raise file.make_header_error(
                f"the title has no unit, and the other file's {unit!r} seems wrong for these "
                f"values; state it with {option}",
                column,
            )


def check_unread_limits(
    role: str, files: Mapping[str, ColumnFile], resource_names: Sequence[str]
) -> None:
    """Raise if an unread numeric column of a role's file may hold a capacity or a demand."""
    file = files[role]
    for column in file.list_unread_numeric_columns():
        if column.suggests_limit() or (column.is_mapped and column.may_be_resource()):
            problem = "this column may be a resource, and only one of the files has it"
            if name := _find_counterpart(column, file, files.get(OTHER_ROLE[role])):
                raise file.make_mapping_error(problem, column, name)
            absent = [name for name in resource_names if not file.has_columns(name)]
            advice = f"Skip it with {file.format_option(column, IGNORE)}"
            if absent:
                name = column.guess_standard_resource() or absent[0]
                option = f"--{AMOUNT_OPTIONS[OTHER_ROLE[role]]}"
                advice += (
                    f". To make it a limit, pass {file.format_option(column, name)}, and the "
                    f"amount for each {OTHER_ROLE[role]} with {option}"
                )
            raise file.make_header_error(f"{problem}. {advice}", column)


def _find_counterpart(
    column: Column, file: ColumnFile, other_file: ColumnFile | None
) -> str | None:
    """Return the name of the other file's unmatched column that column resembles, or None."""
    guess = column.guess_standard_resource()
    if other_file is None:
        return guess
    unmatched = [
        other
        for other in other_file.own_columns
        if (other.name in STANDARD_RESOURCES or other.suggests_limit())
        and not file.has_columns(other.name)
    ]
    for other in unmatched:
        if other.guess_standard_resource() == guess:
            return other.name
    if guess is None and not column.has_resource_name() and len(unmatched) == 1:
        return unmatched[0].name
    return None
