"""A linear head that is trained on samples drawn around stored centroids."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SAMPLES = 256  # in one step


class Centroids(nn.Module):
    """Each class as a mixture of Gaussians with diagonal covariances."""

    means: Tensor
    spreads: Tensor
    shares: Tensor  # of its class's images
    labels: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.empty(0, width))
        self.register_buffer("spreads", torch.empty(0, width))
        self.register_buffer("shares", torch.empty(0))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))

    def add(self, features: Tensor, labels: Tensor, count: int) -> None:
        """Cluster each class into at most `count` groups."""
        from sklearn.cluster import KMeans  # slow to import, and no other method needs it

        for label in labels.unique():
            x = features[labels == label]
            k_means = KMeans(min(count, len(x.cpu().unique(dim=0))), random_state=0)
            cluster = torch.from_numpy(k_means.fit_predict(x.cpu().numpy()))
            for group in (x[cluster == c] for c in cluster.unique()):
                self.means = torch.cat([self.means, group.mean(dim=0, keepdim=True)])
                self.spreads = torch.cat([self.spreads, group.std(0, correction=0, keepdim=True)])
                self.shares = F.pad(self.shares, (0, 1), value=len(group) / len(x))
                self.labels = F.pad(self.labels, (0, 1), value=int(label))

    def class_means(self, classes: int) -> Tensor:
        sums = self.means.new_zeros(classes, self.means.shape[1])
        return sums.index_add(0, self.labels, self.means * self.shares[:, None])

    def sample(self, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Made-up features and their labels. Every class is equally likely."""
        chosen = torch.multinomial(self.shares.cpu(), count, replacement=True, generator=random)
        noise = torch.randn(count, self.means.shape[1], generator=random).to(self.means.device)
        return self.means[chosen] + noise * self.spreads[chosen], self.labels[chosen]

    @torch.enable_grad()
    def align(self, head: nn.Module, steps: int, lr: float, random: torch.Generator) -> None:
        """Train `head` on all classes side by side, which no real batch allows."""
        optimiser = torch.optim.Adam(head.parameters(), lr, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            features, labels = self.sample(SAMPLES, random)
            F.cross_entropy(head(features), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
            cosine.step()
