"""The two clone-and-branch experiments: a full curve, and a search that builds a model."""

import shutil
from pathlib import Path

from everlearn.branching.measure import Bench, pooled
from everlearn.branching.model import BranchedNetwork, combine, load_branched
from everlearn.branching.problem import Problem
from everlearn.branching.rivals import similarity_score
from everlearn.branching.search import DEFAULT_STRATEGY, check_request, search_shared_layers
from everlearn.data.tasks import Task
from everlearn.errors import EverlearnError
from everlearn.evaluation.metrics import accuracy
from everlearn.progress import progress
from everlearn.runs.branch_results import BranchSearch, Curve, SearchResult
from everlearn.runs.branch_study import BranchStudy, TrialLog
from everlearn.storage import locked

SIMILARITY_IMAGES = 10  # of each new class


def run_curve(study: BranchStudy) -> Curve:
    """Train a branch at every n."""
    if len(study.tasks) != 2:
        raise EverlearnError("A curve has one base and one branch. Give two sizes, as in 70,30.")
    bench, folder = Bench(study.base(), study.tasks), study.folder("curve")
    cuts = range(bench.network.graph.n_layers + 1)
    with locked(folder):
        log = TrialLog(folder)
        for n in progress(cuts, "curve", "cut"):
            if n not in log:
                log.add(bench.trial(n)[0])
    return Curve(**study.record("curve"), trials=[log[n] for n in cuts])


def run_search(
    study: BranchStudy,
    threshold: float = 2.0,
    strategy: str = DEFAULT_STRATEGY,
    budget: int | None = None,
    answer: str = "largest",
) -> tuple[SearchResult, BranchedNetwork]:
    """Search each new task's cut on validation images, then score the model once on the test set.

    `similarity` is the older method: a sweep for the first new task, and Eq. 1 for the others.
    """
    check_request(threshold, strategy, budget, answer)
    network, searches = study.base(), list[BranchSearch]()
    request = {"threshold": threshold, "strategy": strategy, "budget": budget, "answer": answer}
    for t in range(1, len(study.tasks)):
        options: dict = dict(request)
        if strategy == "similarity" and t == 1:
            options |= {"strategy": "sweep", "budget": None}
        elif strategy == "similarity":
            thetas = (_similarity(network, study.tasks[i]) for i in (1, t))
            options["similarity"] = (searches[0].best, *thetas)
        folder = study.folder("search", request, t)
        with locked(folder):
            search = _search_task(Bench(network, study.tasks[: t + 1]), folder, options)
        network = load_branched(folder / str(search.best), device=study.settings.device)
        searches.append(search)
    test = pooled(study.tasks, "test")
    logits = network.logits(test)
    scores = {rule: combine(logits, network.parts, rule) for rule in ("joint", "calibrated")}
    flags = [word for k, v in request.items() if v is not None for word in (f"--{k}", v)]
    return SearchResult(
        **study.record("search", *flags),
        strategy=strategy,
        threshold=threshold,
        searches=searches,
        test_accuracy={rule: accuracy(rows, test.labels) for rule, rows in scores.items()},
    ), network


def _search_task(bench: Bench, folder: Path, options: dict) -> BranchSearch:
    """Only the leading model is kept on disk, so the answer needs no second training."""
    log, s, n_layers = TrialLog(folder), bench.network.settings, bench.network.graph.n_layers

    def history() -> list[tuple[int, float]]:
        return [(n, getattr(trial, s.rule)) for n, trial in log.items()]

    def accuracy_of(n: int) -> float:
        trial, branch = bench.trial(n)
        so_far = (*history(), (n, getattr(trial, s.rule)))
        problem = Problem(n_layers, options["threshold"], len(so_far), s.seed, so_far)
        leader = getattr(problem, options["answer"])
        if leader == n:
            bench.network.save(folder / str(n), branch)
        log.add(trial)
        for beaten in log.keys() - {leader}:
            shutil.rmtree(folder / str(beaten), ignore_errors=True)
        return so_far[-1][1]

    found = search_shared_layers(accuracy_of, n_layers, seed=s.seed, history=history(), **options)
    return BranchSearch(
        best=found.best, target=found.target, explanation=found.explanation, trials=[*log.values()]
    )


def _similarity(network: BranchedNetwork, task: Task) -> float:
    predictions = []
    for label in range(len(task.classes)):
        few = task.train.subset((task.train.labels == label).nonzero()[:SIMILARITY_IMAGES, 0])
        predictions.append(network.branch_logits(network.parts[0], few).argmax(dim=1).tolist())
    return similarity_score(predictions)
