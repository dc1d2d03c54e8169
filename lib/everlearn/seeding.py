"""Random streams that depend on the seed and on their purpose, and on nothing else."""

import hashlib

import torch


def generator(seed: int, *purpose: object) -> torch.Generator:
    """A CPU generator of its own for each purpose, such as `(seed, "batches", task)`.

    Switching one feature on therefore leaves the random choices of all others as they were,
    and a reloaded model goes on exactly as the original would have.
    """
    digest = hashlib.sha256(ascii((seed, *purpose)).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7]))
