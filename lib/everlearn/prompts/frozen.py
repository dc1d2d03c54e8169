"""Linear layers whose weights never change, prepared for speed.

A fast product first rearranges the weights into the blocks that its kernel reads. For frozen
weights once is enough. PyTorch offers that only through the operators that its compiler uses.
"""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import LayerScale
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from everlearn.hardware import onednn_is_faster

PACKED = ("packed", "packed_transpose")
TYPICAL_ROWS = 1024  # a hint for the layout; any number of rows works


@torch.no_grad()
def fold_layer_scales(model: Any) -> None:
    """Multiply each of a ViT's layer scales into the linear layer before it, once."""
    for block in model.blocks:
        for name, layer in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
            if isinstance(scale := getattr(block, name), LayerScale):
                layer.weight.mul_(scale.gamma[:, None])
                if layer.bias is not None:
                    layer.bias.mul_(scale.gamma)
                setattr(block, name, nn.Identity())


def lay_out_for_cpu(model: nn.Module) -> None:
    """Speed up a frozen model: by oneDNN, or else by storing float32 weights by column."""
    packs = onednn_is_faster() and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and packs:
            layer.__class__ = FrozenLinear
        elif isinstance(layer, nn.Linear) and layer.weight.dtype == torch.float32:
            layer.weight.data = layer.weight.data.T.contiguous().T


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), TYPICAL_ROWS)


def _product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), packed, bias, "none", [], "")


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return _product(x, layer.packed, layer.bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _product(gradient, ctx.layer.packed_transpose, None), None


class FrozenLinear(nn.Linear):
    """Keeps a packed copy of its weights for each direction in which it has been used."""

    @cached_property
    def packed(self) -> Tensor:
        return _pack(self.weight)

    @cached_property
    def packed_transpose(self) -> Tensor:
        return _pack(self.weight.T)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad:  # thawed, so the packed copies would go stale
            for name in PACKED:
                vars(self).pop(name, None)
        if self.weight.requires_grad or x.dtype != self.weight.dtype or not x.is_cpu:
            return F.linear(x, self.weight, self.bias)
        return _Frozen.apply(x, self) if x.requires_grad else _product(x, self.packed, self.bias)

    def __getstate__(self) -> dict[str, Any]:
        """Packed tensors cannot be copied, so a copy makes its own."""
        return {k: v for k, v in super().__getstate__().items() if k not in PACKED}
