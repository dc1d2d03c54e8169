"""The result of a run, and its file."""

import os
from statistics import fmean
from typing import ClassVar

from everlearn.runs.records import Record


class Result(Record):
    """What one run measured. Accuracies, rates, drift and leakage are in percent."""

    format: ClassVar[str] = "everlearn result"
    file_name: ClassVar[str] = "result.json"

    method: str
    """The method's name."""
    average_accuracy: float
    """A_N, the mean of the matrix's last row."""
    forgetting: float
    """F_N: best earlier minus final accuracy, averaged over all tasks but the last."""
    forgetting_per_step: float
    """The mean drop in one step, as in CODA's release."""
    accuracy_matrix: list[list[float]]
    """Entry `[i][t]` is the accuracy on task t after task i. Row i has i + 1 entries."""
    readings: dict[str, float]
    """A_N of the final model under other decision rules."""
    trigger_rates: list[float]
    """By task, how many of its images the final model assigns to one of its classes."""
    drift_matrix: list[list[float]]
    """Entry `[i][t]`: how far task t's features have moved by task i, relative to their length."""
    wasserstein: list[float]
    """By task, the final drift in the features' own units."""
    key_query_map: list[list[float]] | None = None
    """The mean absolute α, by the query's task and the key's task. Prompt methods only."""
    basis_ranks: list[int] | None = None
    """Columns of Q after each task. KOPPA only."""
    leakage: list[float] | None = None
    """By task, the energy of its queries outside the final Q. KOPPA only."""
    extra_memory: dict[str, int]
    """Bytes kept about old data."""
    train_seconds: float
    """Wall-clock time spent learning, without evaluation."""
    task_classes: list[list[str]]
    """The class names of each task."""
    image_size: int
    """Side of the input in pixels."""
    backbone_weights: str
    """A hash of the pretrained weights."""

    @property
    def drift(self) -> float:
        """The final drift, averaged over all tasks but the last."""
        return fmean(self.drift_matrix[-1][:-1] or [0.0])

    def __str__(self) -> str:
        return (
            f"{self.method} on {self.data} ({self.settings['profile']}, "
            f"{len(self.task_classes)} tasks, seed {self.settings['seed']}): "
            f"average accuracy {self.average_accuracy:.2f}%, "
            f"forgetting {self.forgetting:.2f} points"
        )


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a `result.json`, or the one in a folder."""
    return Result.load(path)
