"""Heads that know old classes through stored features, and the rivals of one-versus-all."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.heads.linear import GrowingLinear


class PrototypeHead(nn.Module):
    """Keeps some features of every finished task. Its output is a probability for each class."""

    prototypes: Tensor
    prototype_labels: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.empty(0, width))
        self.register_buffer("prototype_labels", torch.empty(0, dtype=torch.long))

    def remember(self, features: Tensor, labels: Tensor) -> None:
        self.prototypes = torch.cat([self.prototypes, features.detach()])
        self.prototype_labels = torch.cat([self.prototype_labels, labels])

    def with_prototypes(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([features, self.prototypes]), torch.cat([labels, self.prototype_labels])

    def nearest_mean(self, features: Tensor, classes: int) -> Tensor:
        """Minus the distance to each class's mean prototype. A class without one never wins."""
        members = F.one_hot(self.prototype_labels, classes).T.float()  # [classes, prototypes]
        means = F.normalize(members, p=1, dim=1) @ self.prototypes
        distance = torch.cdist(features, means, compute_mode="donot_use_mm_for_euclid_dist")
        return -distance.masked_fill(members.sum(dim=1) == 0, torch.inf)

    def grow(self, classes: int) -> None:
        """Make room for more classes."""

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """What trains this head. One that only stores features has nothing to train."""
        return features.new_zeros(())


class SoftmaxHead(PrototypeHead):
    """CE† of Table 11: one softmax over all classes, trained on the batch and the prototypes."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.linear = GrowingLinear(width)

    def grow(self, classes: int) -> None:
        self.linear.grow(classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).softmax(dim=1)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        features, labels = self.with_prototypes(features, labels)
        return F.cross_entropy(self.linear(features), labels)
