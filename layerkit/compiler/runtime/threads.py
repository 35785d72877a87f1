"""The threads that help with large steps, and how many of them there are."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from layerkit.compiler.emit import team
from layerkit.core.parameter import Array, aligned_zeros

MOST_BY_DEFAULT = 16  # a step seldom has more tasks than this

Serve = Callable[[int, int], None]


def thread_count() -> int:
    """LAYERKIT_NUM_THREADS, or as many as this process may use. Results never depend on it."""
    if chosen := os.environ.get("LAYERKIT_NUM_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 256:
            raise ValueError(f"LAYERKIT_NUM_THREADS must be from 1 to 256, not '{chosen}'.")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # joblib and Dask set this in their workers.
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    if allowed.isdecimal():
        cores = min(cores, max(int(allowed), 1))
    return min(cores, _cpu_quota(), MOST_BY_DEFAULT)


@cache
def _cpu_quota(root: Path = Path("/sys/fs/cgroup")) -> int:
    """A container's CPU limit in whole cores, under either version of Linux's control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # Anything but two positive numbers means no quota: "max", -1, an empty or a missing file.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
            if min(quota, period) > 0:
                return max(quota // period, 1)
    return MOST_BY_DEFAULT


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Helpers:
    """Threads that sleep until they are asked to serve a team."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.requests: SimpleQueue[tuple[Serve, Array, int, int]] = SimpleQueue()
        self.started = 0

    def ask(self, serve: Serve, words: Array, address: int, count: int) -> None:
        while self.started < count:
            self.started += 1
            threading.Thread(target=self._wait_for_work, name="layerkit", daemon=True).start()
        for number in range(1, count + 1):
            self.requests.put((serve, words, address, number))

    def _wait_for_work(self) -> None:
        while True:
            serve, words, address, number = self.requests.get()
            serve(address, number)
            del serve, words  # held until now, because the leader may have left already


_HELPERS = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_HELPERS.forget)


def with_team(serve: Serve, threads: int, lead: Callable[[int], None]) -> None:
    """Call `lead` with the address of a team, whose helpers join as soon as they wake."""
    words = aligned_zeros((team.team_words(threads),), np.int64)
    words[team.SIZE], words[team.YIELD] = threads, _yield_address()
    address = words.ctypes.data
    try:
        _HELPERS.ask(serve, words, address, threads - 1)
        lead(address)
    finally:
        words[team.STOP] = 1
