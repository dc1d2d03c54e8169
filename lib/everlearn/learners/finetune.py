"""The two baselines that fine-tune the whole ViT and do nothing against forgetting."""

import torch.nn.functional as F
from torch import Tensor

from everlearn.learners.base import Groups, Learner


class FineTunePlusPlus(Learner):
    """FT++: the loss covers the current task's classes."""

    method = "ft++"
    trains_backbone = True

    def parameter_groups(self) -> Groups:
        backbone = {"params": self.vit.parameters(), "lr": self.settings.backbone_lr}
        return [*super().parameter_groups(), backbone]


class FineTune(FineTunePlusPlus):
    """FT: the loss covers all classes so far, and an old class is never the right answer."""

    method = "ft"

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(features), labels)
