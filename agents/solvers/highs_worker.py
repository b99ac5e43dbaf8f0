"""The script that agents.solvers.highs runs in a child process.

Usage: python highs_worker.py PARENT_PID [SYS_PATH_ENTRY ...]

It writes one pickled message when it is ready, and then answers each pickled request on standard
input. It imports nothing from this project, so that it starts from any working directory.
"""

import os
import pickle
import signal
import sys
import threading
import time
from typing import BinaryIO

PARENT_POLL_SECONDS = 0.2
MIN_TIME_LIMIT = 0.01
OPTIMAL_STATUS = 0


def _exit_with_parent(parent_pid: int) -> None:
    """Exit once this process is reparented. HiGHS releases the GIL, so also during a solve."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)


def _detach_standard_output() -> BinaryIO:
    """Return a copy of standard output, and discard what native code prints to the original."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return output


def _send_message(output: BinaryIO, message: object) -> None:
    try:
        pickle.dump(message, output)
        output.flush()
    except BrokenPipeError:  # The parent has exited.
        os._exit(1)


def _serve_requests(output: BinaryIO) -> None:
    """Answer each (deadline, arguments of milp) with (best solution, lower bound or None)."""
    from scipy.optimize import milp

    _send_message(output, "ready")
    while True:
        try:
            deadline, arguments = pickle.load(sys.stdin.buffer)
        except EOFError, pickle.UnpicklingError:  # The parent has exited.
            return
        arguments["options"]["time_limit"] = max(deadline - time.time(), MIN_TIME_LIMIT)
        result = milp(**arguments)
        is_solved_lp = result.status == OPTIMAL_STATUS and not arguments["integrality"].any()
        bound = result.fun if is_solved_lp else result.get("mip_dual_bound")
        _send_message(output, (result.x, bound))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    parent_pid = int(sys.argv[1])
    sys.path[:] = sys.argv[2:]
    if os.name == "posix":  # On Windows a parent's id never changes.
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    _serve_requests(_detach_standard_output())


if __name__ == "__main__":
    main()
