"""Decides which resources the files have, and reads their capacities and demands.

files maps a role, "server" or "user", to its file. It lacks a role that is absent or an array.
A function that assumes a value appends a description to defaults_applied.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edgegym.validation import check_number
from eua_gym.core.instance import MAX_RESOURCES, STANDARD_RESOURCES
from eua_gym.io.columns import ColumnFile
from eua_gym.io.units import get_conversion_factor

DEFAULT_AMOUNTS = {"server": (35.0, 35.0, 35.0, 35.0), "user": (2.0, 3.0, 3.0, 4.0)}
AMOUNT_OPTIONS = {"server": "capacity", "user": "demand"}
type Amounts = float | Sequence[float] | None


def read_resources(
    files: Mapping[str, ColumnFile], capacity: Amounts, demand: Amounts, defaults_applied: list[str]
) -> tuple[tuple[str, ...], dict[str, list[np.ndarray]]]:
    """Return the R resource names, and by role the R (n_rows,) columns of each file."""
    defaults = {
        "server": _resolve_default_amounts("server", capacity, files.get("server")),
        "user": _resolve_default_amounts("user", demand, files.get("user")),
    }
    resources = _select_resources(files, has_option=capacity is not None or demand is not None)
    if len(resources) > MAX_RESOURCES:
        raise ValueError(
            f"the files have {len(resources)} resources ({', '.join(resources)}), and the limit is "
            f"{MAX_RESOURCES}; skip a column with --column 'TITLE=ignore'"
        )
    amounts: dict[str, list[np.ndarray]] = {role: [] for role in files}
    for name, is_limit in resources.items():
        if not is_limit:
            defaults_applied.append(f"{name} is no limit, as neither file has it")
        elif name not in STANDARD_RESOURCES:
            defaults_applied.append(f"{name} is a resource, as both files have it")
        for role, file in files.items():
            if column := file.find_column(name):
                values = file.read_values(column)
            elif is_limit:
                values = np.full(len(file.sheet.rows), defaults[role][name])
                defaults_applied.append(f"{role} {name} {defaults[role][name]:g}")
            else:
                values = np.zeros(len(file.sheet.rows))
            if role == "user" and "server" in files:
                values *= _get_demand_factor(files["server"], file, name, defaults_applied)
            amounts[role].append(values)
    return tuple(resources), amounts


def _resolve_default_amounts(
    role: str, option: Amounts, file: ColumnFile | None
) -> dict[str, float]:
    """Return the amount of each standard resource for a file that lacks its column."""
    if option is None:
        return dict(zip(STANDARD_RESOURCES, DEFAULT_AMOUNTS[role], strict=True))
    name = AMOUNT_OPTIONS[role]
    if np.size(option) not in (1, len(STANDARD_RESOURCES)):
        raise ValueError(f"{name} must be one number or four ({', '.join(STANDARD_RESOURCES)})")
    for amount in np.ravel(option).tolist():
        check_number(name, amount)
    if file is None or file.has_columns(*STANDARD_RESOURCES):
        raise ValueError(f"--{name} has no effect: it fills in columns that a {role}s file lacks")
    amounts = np.full(len(STANDARD_RESOURCES), option, float).tolist()
    return dict(zip(STANDARD_RESOURCES, amounts, strict=True))


def _select_resources(files: Mapping[str, ColumnFile], has_option: bool) -> dict[str, bool]:
    """Return the resource names, each with whether it is a limit."""
    standard_names = [
        name
        for name in STANDARD_RESOURCES
        if any(file.has_columns(name) for file in files.values())
    ]
    if "server" not in files or "user" not in files:
        return dict.fromkeys(STANDARD_RESOURCES, True)
    user_names = files["user"].list_custom_resource_names()
    server_names = files["server"].list_custom_resource_names()
    custom_names = [name for name in server_names if name in user_names]
    if has_option or not (standard_names or custom_names):
        return dict.fromkeys([*STANDARD_RESOURCES, *custom_names], True)
    if custom_names:
        return dict.fromkeys([*standard_names, *custom_names], True)
    return {name: name in standard_names for name in STANDARD_RESOURCES}


def _get_demand_factor(
    server_file: ColumnFile, user_file: ColumnFile, name: str, defaults_applied: list[str]
) -> float:
    """Return the factor from the users file's unit of a resource to the servers file's."""
    capacity = server_file.find_column(name)
    demand = user_file.find_column(name)
    if capacity is None or demand is None:
        return 1.0
    factor = get_conversion_factor(demand.unit, capacity.unit, is_memory=name != "bandwidth")
    if factor is None:
        raise user_file.sheet.make_error(
            f"the unit is {demand.unit!r}, but {server_file.sheet.path} has it in "
            f"{capacity.unit!r}, and the conversion is unknown or ambiguous; use one unit in both",
            demand.position,
        )
    if factor != 1:
        defaults_applied.append(f"1 {demand.unit} of {name} is {factor:g} {capacity.unit}")
    elif bool(demand.unit) != bool(capacity.unit):
        defaults_applied.append(f"{name} is in {demand.unit or capacity.unit} in both files")
    return factor
