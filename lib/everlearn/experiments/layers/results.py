"""The results of clone-and-branch runs, and their files."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from everlearn.experiments.records import Record


class Trial(BaseModel):
    """One trained branch. Accuracies are in percent, on validation images."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    n: int
    """Convolutions shared with the base."""
    base: float
    """The base alone, on its own classes."""
    branch: float
    """The branch alone, on its own classes."""
    joint: float
    """All classes, by the paper's one softmax: L_Acc(n)."""
    calibrated: float
    """All classes, with our offset for each branch."""
    routed: float | None = None
    """All classes, routed by the base's last features. Measured only under that rule."""
    midway: float | None = None
    """All classes, routed by the base's earlier features. Measured only under that rule."""
    saved_parameters: int
    """Weights that the branch does not hold, because it shares them."""
    branch_parameters: int
    """Weights that it does hold."""
    train_seconds: float
    """Wall-clock time to train the branch. Shared layers count also where a curve reuses them."""
    predict_milliseconds: float
    """For one image in a batch of 64, through the base and all branches."""
    base_weights: str | None = None
    """In a curve, a hash of the base."""
    machine: str | None = None
    """In a curve, the hardware, precision and commit of this training."""


class Curve(Record):
    """One branch trained at every cut: the ground truth that a search tries to avoid computing."""

    format: ClassVar[str] = "everlearn curve"
    file_name: ClassVar[str] = "curve.json"

    split: list[int]
    """Classes of the base and of the branch."""
    trials: list[Trial]
    """One for each n, from 0 up."""

    @property
    def name(self) -> str:
        network = self.settings["network"].split(".")[0]
        split = "/".join(map(str, self.split))
        bases = len({trial.base_weights for trial in self.trials})
        mixed = f", on {bases} bases" if bases > 1 else ""
        return f"{network}, {self.data} {split}, seed {self.settings['seed']}{mixed}"

    def column(self, field: str) -> list[float]:
        return [getattr(trial, field) for trial in self.trials]

    def __str__(self) -> str:
        first, last = self.trials[0], self.trials[-1]
        return f"{self.name}: {first.joint:.2f}% at n = 0, {last.joint:.2f}% at n = {last.n}"


class BranchSearch(BaseModel):
    """The search for one new task."""

    best: int
    target: float
    explanation: str
    trials: list[Trial]


class SearchResult(Record):
    """A base and its branches, each cut where a search chose."""

    format: ClassVar[str] = "everlearn search"
    file_name: ClassVar[str] = "search.json"

    split: list[int]
    """Classes of the base and of each branch."""
    strategy: str
    """The search strategy."""
    threshold: float
    """The accepted loss, in points."""
    searches: list[BranchSearch]
    """For each branch: `best`, `target`, `explanation`, and its `trials` in the order trained."""
    test_accuracy: dict[str, float]
    """Of the final model on all classes, by each rule. The only use of the test images."""

    @property
    def trials(self) -> list[Trial]:
        return [trial for search in self.searches for trial in search.trials]

    def __str__(self) -> str:
        lines = [f"Branch {i}: {s.explanation}" for i, s in enumerate(self.searches, start=1)]
        accuracy = self.test_accuracy[self.settings["rule"]]
        return "\n".join(
            [*lines, f"Test accuracy on all {sum(self.split)} classes: {accuracy:.2f}%"]
        )


class RuleOutcome(BaseModel):
    """One way to join the heads, on one split. Shares are in percent."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    accuracy: float
    """On all classes."""
    by_task: list[float]
    """The same, on each task's images."""
    wins: list[float]
    """The share of all images that each head takes."""
    right_head: float
    """The share that goes to its own task's head."""
    told: float
    """The accuracy with a task oracle: only the classes of the image's own task may be chosen."""


class RuleScores(Record):
    """One network with its branches at given cuts, under every rule for joining the heads."""

    format: ClassVar[str] = "everlearn rule scores"
    file_name: ClassVar[str] = "rules.json"

    split: list[int]
    """Classes of the base and of each branch."""
    cuts: list[int]
    """Convolutions that each branch shares."""
    steps: list[int]
    """How many steps each head trained."""
    top_logits: list[list[float]]
    """For each head, its mean top logit on each task's validation images."""
    val: dict[str, RuleOutcome]
    """On validation images, for each rule and two probes. `rescaled` gives each head a scale and an
    offset that are fitted to these images, old ones too. In `midway, head only` that rule chooses
    the head, and the head alone chooses the class."""
    test: dict[str, RuleOutcome]
    """The same on the test images."""

    def __str__(self) -> str:
        lines = [f"{name}: {outcome.accuracy:.2f}%" for name, outcome in self.test.items()]
        title = f"Test accuracy on all {sum(self.split)} classes"
        return "\n".join([title, *lines, f"with a task oracle: {self.test['joint'].told:.2f}%"])
