"""A frozen trunk, rewritten so that a CPU makes fewer passes over its activations.

Frozen batch norm is a scale and a shift, which the convolution before it can take over. oneDNN
then applies the ReLU as it writes the result, from weights that were packed once.
"""

import copy
import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_weights

TYPICAL_BATCH = 32  # a hint for the layout; any number of images works


class FusedConv(nn.Module):
    """A convolution, its batch norm and perhaps a ReLU, with its own copy of the weights."""

    def __init__(self, conv: Any, norm: Any, relu: bool, dtype: torch.dtype) -> None:
        super().__init__()
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        weight, shift = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        self.kernel, self.shift = weight.detach().to(dtype), shift.detach()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.activation = "relu" if relu else "none"

    def forward(self, x: Tensor) -> Tensor:
        ops, x = torch.ops.mkldnn, x.to(self.kernel.dtype)
        if not self.kernel.is_mkldnn:
            shape = (TYPICAL_BATCH, *x.shape[1:])
            self.kernel = ops._reorder_convolution_weight(self.kernel, *self.geometry, shape)
        return ops._convolution_pointwise(
            x, self.kernel, self.shift, *self.geometry, self.activation, [], ""
        )


def can_fuse(device: torch.device, dtype: torch.dtype) -> bool:
    x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    native = dtype == torch.float32 or torch.cpu._is_avx512_bf16_supported()
    return x86 and native and hasattr(torch.ops.mkldnn, "_reorder_convolution_weight")


def fused(trunk: fx.GraphModule, dtype: torch.dtype) -> fx.GraphModule:
    """What `trunk` computes, up to rounding and with no gradient. `trunk` stays as it is."""
    fast = fx.GraphModule(trunk, copy.deepcopy(trunk.graph))

    def layer(node: Any, kind: type) -> Any:
        """The node's layer if it is of just that kind, since a subclass may do anything."""
        found = node and node.op == "call_module" and fast.get_submodule(node.target)
        return found if type(found) is kind else None

    def skip(node: Any) -> None:
        node.replace_all_uses_with(node.all_input_nodes[0])
        fast.graph.erase_node(node)

    for node in fast.graph.nodes:
        if layer(node, nn.Identity):
            skip(node)
    for node in fast.graph.nodes:
        conv, norm = layer(node, nn.Conv2d), layer(_only_reader(node), nn.BatchNorm2d)
        if conv and norm and _is_plain(conv, norm):
            skip(_only_reader(node))
            if relu := bool(layer(_only_reader(node), nn.ReLU)):
                skip(_only_reader(node))
            node.target = f"fused_{node.name}"
            fast.add_module(node.target, FusedConv(conv, norm, relu, dtype))
        elif node.target is operator.add and layer(reader := _only_reader(node), nn.ReLU):
            reader.op, reader.target = "call_function", torch.relu_  # the sum is a fresh tensor
    fast.recompile()
    return fast


def _only_reader(node: fx.Node) -> Any:
    """None if several nodes read it, as when it also crosses the cut."""
    return next(iter(node.users)) if len(node.users) == 1 else None


def _is_plain(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> bool:
    padded_by_number = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return padded_by_number and norm.running_mean is not None
