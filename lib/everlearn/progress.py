"""Progress bars: on stderr in a terminal, and as a widget in a notebook."""

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterator[T]:
    hidden = bool(os.environ.get("TQDM_DISABLE"))  # tqdm's notebook bar does not read it itself
    with tqdm(items, title, total, unit=unit, leave=False, disable=hidden) as bar:
        yield from bar
