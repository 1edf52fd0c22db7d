"""Spare a loop over large blocks the cost of getting its memory from the system each time."""

from wavelens.runtime.settings import MIB


def keep_freed_memory() -> None:
    """Have glibc keep up to 62 MiB of freed memory, where it would return it and then fault each page in again.

    It keeps twice the largest block of under 32 MiB that was ever freed (M_MMAP_THRESHOLD in mallopt(3)).
    These zeros are never touched, so they cost nothing.
    """
    bytes(31 * MIB)
