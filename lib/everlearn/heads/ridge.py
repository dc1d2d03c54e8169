"""A ridge classifier on random features, solved in closed form from running sums."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PENALTIES = range(-3, 3)  # powers of ten, in units of the Gram matrix's mean diagonal entry


class RidgeHead(nn.Module):
    """With φ(x) = ReLU(x W), it keeps G = Σ φᵀφ and C = Σ φᵀy, and solves (G + λI) w = C.

    A sum does not care in which order its terms came, so this head cannot forget.
    """

    projection: Tensor
    gram: Tensor
    class_sums: Tensor
    weight: Tensor
    exponent: Tensor  # the last choice among PENALTIES

    def __init__(self, width: int, random_features: int, random: torch.Generator) -> None:
        super().__init__()
        self.register_buffer("projection", torch.randn(width, random_features, generator=random))
        self.register_buffer("gram", torch.zeros(random_features, random_features))
        self.register_buffer("class_sums", torch.empty(random_features, 0))
        self.register_buffer("weight", torch.empty(random_features, 0))
        self.register_buffer("exponent", torch.tensor(0))

    def expand(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu()

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.expand(chunk) @ self.weight for chunk in features.split(4096)])

    def grow(self, classes: int) -> None:
        self.class_sums = F.pad(self.class_sums, (0, classes))

    def add(self, features: Tensor, labels: Tensor) -> None:
        for x, y in zip(features.split(4096), labels.split(4096), strict=True):
            expanded = self.expand(x)
            self.gram.addmm_(expanded.T, expanded)
            self.class_sums.addmm_(expanded.T, self._targets(y))

    def learn(self, features: Tensor, labels: Tensor) -> None:
        """Take in one task, in random order. Its first fifth chooses the penalty."""
        held_out = len(labels) // 5
        self.add(features[held_out:], labels[held_out:])
        if held_out:
            self._choose_penalty(features[:held_out], labels[:held_out])
            self.add(features[:held_out], labels[:held_out])
        while not self.solve(int(self.exponent)) and self.exponent < PENALTIES[-1]:
            self.exponent += 1

    def penalty(self, exponent: int) -> float:
        return 10.0**exponent * float(self.gram.diagonal().mean())

    def solve(self, exponent: int) -> bool:
        """Set the weights. False if the penalty is too small to outweigh rounding."""
        place = "cpu" if self.gram.is_mps else self.gram.device
        system = self.gram.to(place, copy=True)
        system.diagonal().add_(self.penalty(exponent))
        factor, failed = torch.linalg.cholesky_ex(system)
        self.weight = torch.cholesky_solve(self.class_sums.to(place), factor).to(self.gram.device)
        return not failed

    def _choose_penalty(self, features: Tensor, labels: Tensor) -> None:
        """Walk downhill from the last task's choice, since each try costs a factorisation."""

        @cache
        def error(exponent: int) -> float:
            if exponent not in PENALTIES or not self.solve(exponent):
                return math.inf
            return float(F.mse_loss(self(features), self._targets(labels)))

        here = int(self.exponent)
        while (best := min(here, here - 1, here + 1, key=error)) != here:
            here = best
        self.exponent.fill_(here)

    def _targets(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.class_sums.shape[1]).float()
