"""Making separately trained heads comparable, from two numbers a head and no old image.

Cross-entropy ignores a constant added to all of a head's logits, and their scale grows with
training. So the joint softmax compares numbers that were never made to agree. Here each head's
logits are expressed against how sure that head usually is about its own classes.
"""

import torch
from torch import Tensor


def logit_scale(logits: Tensor) -> Tensor:
    """The mean and spread of a head's top logit, on its training images while they are at hand."""
    top = _centred(logits).amax(dim=1)
    return torch.stack([top.mean(), top.std().clamp(min=1e-6)])


def calibrate(logits: Tensor, scale: Tensor) -> Tensor:
    """Logits as standard scores. The order within the head stays as it was."""
    mean, spread = scale
    return (_centred(logits) - mean) / spread


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(dim=1, keepdim=True)
