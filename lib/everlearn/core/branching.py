"""Clone-and-branch: cut a trained network, train a branch from the cut, and score them joined.

The method is that of Sarwar et al. (2019). The equation numbers are those of Kim et al. (2021).

>>> network = nn.Sequential(
...     nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(8, 4)
... )
>>> graph = CutGraph(network)
>>> branch = Branch(graph, n=1, outputs=2).fit(lambda model: None)  # your training goes here
>>> Joined(graph, [branch])(torch.rand(10, 3, 5, 5)).shape  # four old classes, and two new
torch.Size([10, 6])
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, Self

import torch
from timm.layers import is_notrace_module
from torch import Tensor, fx, nn

from everlearn.core.metrics import accuracy


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        layer = isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.Linear)
        return layer or is_notrace_module(type(module)) or super().is_leaf_module(module, name)

    def create_args_for_root(self, root_fn: Any, *_: Any, **__: Any) -> Any:
        """The images are the only input. Any other argument of `forward` keeps its default."""
        return root_fn, [self.root, self.create_proxy("placeholder", "images", (), {})]


class CutGraph:
    """A classifier as the list of its operations, in the order in which they run.

    Its `n_layers` layers are its convolutions. Cut n lies just before layer n + 1, so a shared
    convolution takes its batch norm and activation along. Where a network goes on mostly with
    linear layers, as a ViT does, those count too. Whatever is computed before the cut and used
    after it crosses the cut: one tensor between residual blocks, and two inside one.

    Move `network` to its device first. It is put in evaluation mode, and stops working in place.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = network.eval()
        try:
            self.nodes = list(_Tracer().trace(network).nodes)
        except Exception as error:  # tracing runs the network's own code, which may raise anything
            cause = str(error).partition("\n")[0][:200]
            raise ValueError(
                f"Cannot trace the network ({cause}). Choose a CNN that torch.fx can trace."
            ) from error
        convolutions = self._positions(nn.Conv2d)
        linears = [i for i in self._positions(nn.Linear) if convolutions and i > convolutions[-1]]
        mostly_linear = len(linears) > max(len(convolutions), 3)  # VGG and ConvNeXt end in three
        self.starts = [1, *convolutions[1:], *(linears if mostly_linear else linears[:1])]
        self.n_layers, self.n_convolutions = len(self.starts) - 1, len(convolutions)
        if not linears or self.n_layers < 2 or not self._gives_logits(linears[-1]):
            raise ValueError(
                "Branching needs a CNN of several layers that ends in one linear layer, with no "
                "softmax after it. Choose one such as resnet18."
            )
        self.head = self.nodes[linears[-1]]
        # What crosses a cut is read by several branches, so nothing may overwrite its input.
        for module in network.modules():
            if getattr(module, "inplace", False):
                vars(module)["inplace"] = False
        for node in self.nodes:
            if node.kwargs.get("inplace"):
                node.update_kwarg("inplace", False)

    def across(self, n: int) -> list[fx.Node]:
        """What is computed before cut n and used after it."""
        if not isinstance(n, Integral) or not 0 <= n <= self.n_layers:
            raise ValueError(
                f"Cannot share {n!r} layers. Choose a whole number from 0 to {self.n_layers}."
            )
        after = set(self.nodes[self.starts[n] :])
        return [node for node in self.nodes[: self.starts[n]] if after & node.users.keys()]

    def trunk(self, n: int, since: int = 0) -> fx.GraphModule:
        """Images, or what crosses cut `since`, to what crosses cut n. Its layers are no copies."""
        given, handed_over = self.across(since), self.across(n)
        return self._module(given, self.nodes[self.starts[since] : self.starts[n]], handed_over)

    def tail(self, n: int) -> fx.GraphModule:
        """What crosses cut n to logits. It holds copies, to be trained as a branch."""
        handed_over, rest = self.across(n), self.nodes[self.starts[n] : -1]
        return copy.deepcopy(self._module(handed_over, rest, self.nodes[-1].args[0]))

    def tapped(self, cuts: Sequence[int]) -> fx.GraphModule:
        """Images to the network's logits, what its head reads, and what crosses each cut."""
        outputs = (self.nodes[-1].args[0], self.head.args[0], [self.across(n) for n in cuts])
        return self._module([], self.nodes[:-1], outputs)

    def _module(self, inputs: list[fx.Node], body: list[fx.Node], outputs: Any) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"across_{i}") for i, node in enumerate(inputs)}
        for node in body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(fx.map_arg(outputs, copies.__getitem__))
        return fx.GraphModule(self.network, graph)

    def _positions(self, kind: type) -> list[int]:
        return [i for i, node in enumerate(self.nodes) if isinstance(self._called(node), kind)]

    def _called(self, node: fx.Node) -> object:
        is_layer = node.op == "call_module"
        return self.network.get_submodule(str(node.target)) if is_layer else node.target

    def _gives_logits(self, head: int) -> bool:
        """No second head joins in after this one, and nothing turns it into probabilities."""
        return all(
            len(node.all_input_nodes) == 1 and "softmax" not in str(self._called(node)).lower()
            for node in self.nodes[head + 1 :]
        )


class Branch(nn.Module):
    """A classifier of `outputs` new classes that shares the network's first n layers.

    It holds a clone of the other layers, and a new head that starts at zero. The trunk is no
    submodule, so neither an optimiser nor `train()` can reach the network's own layers. At
    n = 0, `tail` is a whole network, which can be cut in turn.
    """

    def __init__(self, graph: CutGraph, n: int, outputs: int) -> None:
        super().__init__()
        self.tail, self.n, self.head_name = graph.tail(n), int(n), str(graph.head.target)
        self._frozen = (graph.trunk(n),)
        old = self.head.get_parameter("weight")
        head = nn.Linear(old.shape[1], outputs, device=old.device, dtype=old.dtype)
        self.tail.set_submodule(self.head_name, head)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)

    @property
    def head(self) -> nn.Module:
        return self.tail.get_submodule(self.head_name)

    @torch.no_grad()  # so the backward pass ends at the cut
    def shared(self, images: Tensor) -> Sequence[Tensor]:
        """What crosses the cut. In training mode a batch norm would learn the new images."""
        return self._frozen[0].eval()(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.tail(*self.shared(images))

    def fit(self, train: Callable[[Self], object]) -> Self:
        """Call `train(self)`, your own training of a classifier whose labels start at 0.

        Then the logits are centred on zero, where plain SGD keeps them. Adam lets their mean
        wander, which changes nothing within the branch but would handicap it under Eq. 2.
        """
        train(self.train().requires_grad_())
        self.eval().requires_grad_(False).zero_grad()
        for parameter in self.head.parameters():
            parameter.sub_(parameter.mean(dim=0))
        return self


class Joined(nn.Module):
    """The network and its branches as one classifier, which runs each shared layer once.

    Its logits are the network's and then each branch's, side by side.
    """

    def __init__(self, graph: CutGraph, branches: Sequence[Branch], taps: Sequence[int] = ()):
        super().__init__()
        self.base = graph.tapped([*(branch.n for branch in branches), *taps])
        self.tails = nn.ModuleList(branch.tail for branch in branches)
        self.eval()

    def read(self, images: Tensor) -> tuple[Tensor, Tensor, list[list[Any]]]:
        """The logits, what the network's head reads, and what crosses each cut in `taps`."""
        logits, features, across = self.base(images)
        others = [tail(*across[i]) for i, tail in enumerate(self.tails)]
        return torch.cat([logits, *others], dim=1), features, across[len(others) :]

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images)[0]


@torch.no_grad()
def combined_accuracy(
    joined: Callable[[Tensor], Tensor], batches: Iterable[tuple[Tensor, Tensor]]
) -> float:
    """Eq. 2: L_Acc = 1/N Σ [F(x_i) = d_i] in percent, where F takes one softmax over all logits.

    `batches` holds images of old and new classes, with labels counted through all the classes.

    >>> combined_accuracy(lambda x: x, [(torch.eye(4), torch.tensor([0, 1, 2, 2]))])
    75.0
    """
    logits, labels = zip(*((joined(images), labels) for images, labels in batches), strict=True)
    return accuracy(torch.cat(logits), torch.cat(labels).cpu())
