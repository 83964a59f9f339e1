"""How many processes may work side by side on this machine."""

import os

import psutil

_MOST_JOBS = 8


def cores() -> int:
    """The physical cores that local workers share. A scheduler such as Slurm may allow this process fewer."""
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical


def default_jobs() -> int:
    """The processes of `marl grade` and `marl probe`. Submissions that shared a core might run out of time."""
    return min(cores(), _MOST_JOBS)
