"""Users' own files: servers, users and logs in; allocations out."""

from eua_gym.io.logs import LogTables, read_log, read_trace
from eua_gym.io.sheets import TableError
from eua_gym.io.tables import Tables, read_tables

__all__ = ["LogTables", "TableError", "Tables", "read_log", "read_tables", "read_trace"]
