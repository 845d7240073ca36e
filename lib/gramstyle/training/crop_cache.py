"""Reuse of each crop in several pairs, so that it is read, and its targets computed, only once."""

from collections.abc import Callable

GROUP_SIZE = 64  # The number of content crops, and of style crops, that are in use at a time.


def get_crop_numbers(pair_index: int, reuse: int) -> tuple[int, int]:
    """Return the numbers of a pair's content crop and style crop.

    A group of crops is used for `reuse` passes, and each pass pairs them differently.
    """
    pass_index, slot = divmod(pair_index, GROUP_SIZE)
    group_index, repetition = divmod(pass_index, reuse)
    first_number = group_index * GROUP_SIZE
    return first_number + slot, first_number + (slot + 5 * repetition) % GROUP_SIZE


class CropCache[T]:
    """One value for each crop of the current group. The next group's values evict them."""

    def __init__(self) -> None:
        self._slots: dict[int, tuple[int, T]] = {}

    def get_or_compute(self, crop_number: int, compute: Callable[[], T]) -> T:
        """Return the crop's cached value, calling `compute` if there is none."""
        slot = crop_number % GROUP_SIZE
        if slot not in self._slots or self._slots[slot][0] != crop_number:
            self._slots[slot] = crop_number, compute()
        return self._slots[slot][1]
