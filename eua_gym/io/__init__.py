"""Users' own files: servers, users and logs in; allocations out."""

from eua_gym.io.logs.reading import read_log, read_trace
from eua_gym.io.sheets import TableError
from eua_gym.io.tables import Tables, read_tables

__all__ = ["TableError", "Tables", "read_log", "read_tables", "read_trace"]
