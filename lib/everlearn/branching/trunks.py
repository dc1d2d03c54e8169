"""Faster ways to get what crosses a cut. The trunk is frozen, so no image affects another."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from everlearn.data.images import Images

MOST_BYTES, CHUNK = 2**31, 128
# With more pixels at once, a CNN's activations are so large that the allocator hands them back to
# the system, and every layer waits for fresh pages of memory.
CPU_PIXELS = 2**18
Crossing = Callable[[Tensor], Sequence[Tensor]]


def cpu_chunk(size: int) -> int:
    """How many images of that side a CPU should pass through frozen layers at once."""
    return max(1, min(CPU_PIXELS // size**2, CHUNK))


def chunked(trunk: Crossing, size: int, device: torch.device) -> Crossing:
    """`trunk`, a few images at a time where that is faster."""
    if device.type != "cpu" or not _has_rows(trunk, size, device):
        return trunk

    def crossing(pixels: Tensor) -> Sequence[Tensor]:
        first, *rest = map(trunk, pixels.split(cpu_chunk(size)))
        return [*map(torch.cat, zip(first, *rest, strict=True))] if rest else first

    return crossing


def cached(trunk: Crossing, images: Images, size: int, device: torch.device) -> Crossing:
    """From the numbers of some images to what `trunk` makes of their unaugmented pixels.

    What is too large to keep, or has no row for each image, is computed at every call instead.
    """

    def compute(numbers: Tensor) -> Sequence[Tensor]:
        return trunk(images.subset(numbers.tolist()).pixels(size).to(device) / 255)

    if not _has_rows(trunk, size, device):
        return compute
    two = compute(torch.arange(2))
    if len(images) * sum(t[0].nbytes for t in two) > MOST_BYTES:
        return compute
    # With the strides that the trunk gives, since a convolution's speed depends on them.
    stores = [t.new_empty_strided((len(images), *t.shape[1:]), t.stride()) for t in two]
    for numbers in torch.arange(len(images)).split(CHUNK):
        for store, rows in zip(stores, compute(numbers), strict=True):
            store[numbers] = rows
    return lambda numbers: [store[numbers] for store in stores]


def _has_rows(trunk: Crossing, size: int, device: torch.device) -> bool:
    """Whether all that crosses has a row for each image. A shape or a weight has not."""
    return all(
        torch.is_tensor(t) and t.shape[:1] == (count,)
        for count in (1, 2)
        for t in trunk(torch.zeros(count, 3, size, size, device=device))
    )
