"""Saying how far the work on a circuit's slices has come."""

import time
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from jst import progress
from jst.artifacts.folder import Folder
from jst.progress import show_seconds

T = TypeVar("T")


def reported(
    results: Iterable[tuple[int, T]], folder: Folder, done: Collection[int], verb: str
) -> Iterator[tuple[int, T]]:
    """Pass on the results of the slices that were not `done`, and say how long the rest take."""
    sizes = [entry.constraints for entry in folder.manifest.slices]
    left = {number: size for number, size in enumerate(sizes) if number not in done}
    if done:
        progress.note(f"Going on: {len(done)} of {len(sizes)} slices are done already.")
    started, worked = time.monotonic(), 0
    for number, result in results:
        yield number, result
        worked += left.pop(number)
        if left:
            rest = show_seconds((time.monotonic() - started) / worked * sum(left.values()))
            progress.note(f"{verb} {len(sizes) - len(left)}/{len(sizes)} slices, about {rest} left")
