"""Let a worker reuse freed memory during a scan.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, which also stops glibc from adapting to large allocations.
Every temporary array is then mapped and zeroed afresh, and a scan takes more than half as long again.
"""

import ctypes
import os
import platform
import threading
import weakref

# From glibc's malloc.h and mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FIRST_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD = 128 * 1024, 32 * 2**20

_lock = threading.RLock()
_owners = 0


def reuse_memory_while_alive(owner: object) -> None:
    """Use the thresholds that glibc would have reached by itself, until the last owner is gone."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if trim.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ and platform.libc_ver()[0] == "glibc":
        _count_owners(+1, int(trim))
        weakref.finalize(owner, _count_owners, -1, int(trim))


def _count_owners(change: int, trim: int) -> None:
    global _owners
    libc = ctypes.CDLL(None)
    with _lock:
        _owners += change
        libc.mallopt(_M_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD if _owners else _FIRST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HIGHEST_MMAP_THRESHOLD if _owners else trim)
        if not _owners:
            libc.malloc_trim(0)
