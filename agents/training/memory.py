"""The host memory that a training may use, and the errors of running out of it."""

import math
import os
import sys
from pathlib import Path

import torch

# A container's limit, in versions 2 and 1 of Linux's control groups.
CGROUP_LIMIT_PATHS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
# torch raises a plain RuntimeError with this text if a CPU allocation fails.
CPU_ALLOCATOR_NAME = "DefaultCPUAllocator"


def get_memory_limit() -> float:
    """Return this process's share of the memory in bytes. On Windows it is unknown, so infinite."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CGROUP_LIMIT_PATHS:
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    share = min(limits) / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        soft_limit, _ = resource.getrlimit(kind)
        if soft_limit != resource.RLIM_INFINITY:
            share = min(share, soft_limit)
    return share


def find_exhausted_device(error: Exception, device: torch.device) -> str | None:
    """Return the name of the device on which an allocation failed, or None for another error."""
    if isinstance(error, torch.OutOfMemoryError):
        return str(device)
    if isinstance(error, MemoryError) or CPU_ALLOCATOR_NAME in str(error):
        return "cpu"
    return None
