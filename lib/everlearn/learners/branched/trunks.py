"""Faster ways to get what crosses a cut. The trunk is frozen, so no image affects another."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import torch
from torch import Tensor

from everlearn.core.branching import CutGraph
from everlearn.data.images import Images

MOST_BYTES, CHUNK = 2**31, 128
# With more pixels at once, a CNN's activations are so large that the allocator hands them back to
# the system, and every layer waits for fresh pages of memory.
CPU_PIXELS = 2**18
Trunk = Callable[[Tensor], Sequence[Tensor]]


def cpu_chunk(size: int) -> int:
    """How many images of that side a CPU should pass through frozen layers at once."""
    return max(1, min(CPU_PIXELS // size**2, CHUNK))


def chunked(trunk: Trunk, size: int, device: torch.device) -> Trunk:
    """`trunk`, a few images at a time where that is faster."""
    if device.type != "cpu" or not _row_bytes(trunk, size, device):
        return trunk
    return lambda pixels: _joined(map(trunk, pixels.split(cpu_chunk(size))))


def cached(trunk: Trunk, images: Images, size: int, device: torch.device) -> Trunk:
    """From the numbers of some images to what `trunk` makes of their unaugmented pixels.

    What is too large to keep, or has no row for each image, is computed at every call instead.
    """

    def compute(numbers: Tensor) -> Sequence[Tensor]:
        return trunk(images.subset(numbers.tolist()).pixels(size).to(device) / 255)

    if not 0 < len(images) * _row_bytes(trunk, size, device) <= MOST_BYTES:
        return compute
    stores = _joined(map(compute, torch.arange(len(images)).split(CHUNK)))
    return lambda numbers: [store[numbers] for store in stores]


class Relay:
    """For branches that meet the same batches at ever later cuts, as those of a curve do.

    It keeps what crossed the last cut, up to `MOST_BYTES`, and runs only the layers since then.
    """

    def __init__(self, graph: CutGraph) -> None:
        self.layers, self.room = cache(graph.trunk), MOST_BYTES
        self.kept: dict[bytes, tuple[int, Sequence[Tensor], float, int]] = {}
        self.spared = 0.0  # the seconds that the layers which were not run again had taken

    @torch.no_grad()
    def across(self, n: int, images: Tensor) -> Sequence[Tensor]:
        key = hashlib.sha256(images.numpy().tobytes()).digest()
        since, given, seconds, size = self.kept.get(key, (0, [images], 0.0, 0))
        start = time.perf_counter()
        values = self.layers(n, since).eval()(*given)
        self.spared += seconds
        growth = sum(getattr(value, "nbytes", 0) for value in values) - size
        if growth <= self.room:
            self.kept[key] = n, values, seconds + time.perf_counter() - start, size + growth
            self.room -= growth
        return values


def _joined(chunks: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    return [*map(torch.cat, zip(*chunks, strict=True))]


def _row_bytes(trunk: Trunk, size: int, device: torch.device) -> int:
    """What one image hands over the cut, or 0 if a shape or a weight crosses it too."""
    one, two = (trunk(torch.zeros(count, 3, size, size, device=device)) for count in (1, 2))
    shapes = {
        tuple(getattr(t, "shape", ())[:1] for t in pair) for pair in zip(one, two, strict=True)
    }
    return sum(t.nbytes for t in one) if shapes == {((1,), (2,))} else 0
