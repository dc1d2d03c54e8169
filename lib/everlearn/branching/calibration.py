"""Making separately trained heads comparable, from two numbers a head and no old image."""

import torch
from torch import Tensor


def logit_scale(logits: Tensor) -> Tensor:
    top = (logits - logits.mean(dim=1, keepdim=True)).amax(dim=1)
    return torch.stack([top.mean(), top.std()])


def calibrate(logits: Tensor, scale: Tensor) -> Tensor:
    return (logits - logits.mean(dim=1, keepdim=True) - scale[0]) / scale[1]
