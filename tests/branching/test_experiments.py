import json
import shutil
from itertools import product

import pytest
import timm
import torch
from PIL import Image
from timm.models import save_for_hf

from everlearn import load_branched
from everlearn.cli.commands import main
from everlearn.experiments.layers import curves
from everlearn.experiments.layers.comparison import StrategyScores
from everlearn.experiments.layers.measure import Trials, pooled
from everlearn.experiments.layers.results import Curve, RuleScores, SearchResult
from everlearn.experiments.layers.rules import outcome
from everlearn.experiments.layers.search import SearchError
from everlearn.experiments.layers.studies import BranchStudy, run_search
from everlearn.learners.branched import trunks
from everlearn.learners.branched.model import BranchedNetwork
from everlearn.learners.branched.trunks import Relay

SMALL = {
    "network": "test_resnet",
    "pretrained": False,
    "precision": "float32",
    "batch_size": 8,
    "epochs": 1,
}


@pytest.fixture
def trained(monkeypatch):
    """The n of every branch that is trained."""
    calls, run = [], Trials.run
    monkeypatch.setattr(Trials, "run", lambda self, n: (run(self, n), calls.append(n))[0])
    return calls


def test_the_command_saves_the_model_whose_test_accuracy_it_reports(
    flags, folder, tmp_path, trained
):
    options = flags(SMALL)
    words = ["search", "--data", str(folder), "--split", "2,2,2", "--budget", "3", *options]
    assert main([*words, "--strategy", "ei", "--out", str(tmp_path)]) == 0
    stored = json.loads((tmp_path / "search.json").read_text())
    assert [t["n"] for search in stored["searches"] for t in search["trials"]] == trained
    assert len(trained) == 6
    network = load_branched(tmp_path / "model")
    assert [part.n for part in network.parts[1:]] == [s["best"] for s in stored["searches"]]
    paths = pooled(BranchStudy(folder, (2, 2, 2), **SMALL).tasks, "test").sources
    hits = [name == p.parent.name for name, p in zip(network.predict(paths), paths, strict=True)]
    assert stored["test_accuracy"]["joint"] == pytest.approx(100 * sum(hits) / len(hits))


def test_the_rules_are_compared_as_a_searched_model_applies_them(flags, folder, tmp_path):
    given = ["--data", str(folder), "--split", "2,2,2", *flags(SMALL), "--out", str(tmp_path)]
    assert main(["search", *given, "--budget", "2", "--set", "rule=midway"]) == 0
    searched = SearchResult.load(tmp_path)
    assert main(["rules", *given, "--cuts", ",".join(str(s.best) for s in searched.searches)]) == 0
    compared, last = RuleScores.load(tmp_path), searched.searches[-1]
    (chosen,) = (trial for trial in last.trials if trial.n == last.best)
    for rule in ("joint", "calibrated", "midway"):
        assert compared.test[rule].accuracy == searched.test_accuracy[rule]
        assert compared.val[rule].accuracy == getattr(chosen, rule)
    assert compared.test["midway"].accuracy > compared.test["joint"].accuracy


@pytest.mark.parametrize(("cuts", "message"), [("1", "2 in all"), ("1,99", "Cannot share 99")])
def test_bad_cuts_are_refused_before_training(
    flags, folder, tmp_path, capsys, monkeypatch, cuts, message
):
    monkeypatch.delattr(BranchStudy, "base")
    given = ["--data", str(folder), "--split", "2,2,2", *flags(SMALL), "--out", str(tmp_path)]
    assert main(["rules", *given, "--cuts", cuts]) == 2
    assert message in capsys.readouterr().err


def test_an_outcome_tells_a_wrong_head_from_a_wrong_class():
    scores = torch.tensor([[3.0, 2, 1], [3, 2, 1], [3, 2, 1], [1, 2, 3]])
    found = outcome(scores, labels=torch.tensor([0, 1, 2, 2]), head_of=torch.tensor([0, 0, 1]))
    assert (found.accuracy, found.right_head, found.told) == (50, 75, 75)
    assert (found.by_task, found.wins) == ([50, 50], [75, 25])


def test_a_stopped_search_resumes_and_ends_the_same(
    folder, tmp_path, trained, monkeypatch, snapshot
):
    def search():
        return run_search(BranchStudy(folder, (4, 2), **SMALL), strategy="random", budget=5)

    _, uninterrupted = search()
    expected = trained.copy()
    trained.clear()
    monkeypatch.setenv("EVERLEARN_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        real = BranchedNetwork.train_branch
        patch.setattr(
            BranchedNetwork,
            "train_branch",
            lambda *a, **k: real(*a, **k) if len(trained) < 3 else 1 / 0,
        )
        with pytest.raises(SearchError, match=r"ZeroDivisionError.*\(3\) are kept"):
            search()
    assert snapshot(search()[1]) == snapshot(uninterrupted)
    assert trained == expected


def test_a_curve_covers_every_cut_once(folder, trained, tmp_path):
    first, again = (curves.run_curve(BranchStudy(folder, (4, 2), **SMALL), tmp_path) for _ in "ab")
    assert first == again == Curve.load(tmp_path)
    assert trained == first.column("n") == list(range(len(trained)))
    assert len({t.saved_parameters + t.branch_parameters for t in first.trials}) == 1
    assert len(set(first.column("base"))) == 1
    out = ["--seeds", "1", "--out", str(tmp_path)]
    assert main(["strategies", "--curves", str(tmp_path / "none"), *out]) == 2
    assert main(["strategies", "--curves", str(tmp_path), *out]) == 0
    assert {score.curve for score in StrategyScores.load(tmp_path).scores} == {first.name}


@pytest.mark.parametrize("room", [0, 2**16, 2**31])
@pytest.mark.parametrize("changes", [{}, {"precision": "bfloat16"}, {"cache_trunk": True}])
def test_a_relay_changes_no_weight_and_no_score(folder, monkeypatch, snapshot, room, changes):
    monkeypatch.setattr(trunks, "MOST_BYTES", room)
    study = BranchStudy(folder, (4, 2), **SMALL | changes)
    network, times = study.base(), {"train_seconds", "predict_milliseconds"}
    relay = Relay(network.graph)
    alone, relayed = Trials(network, study.tasks), Trials(network, study.tasks, relay)
    for n in (0, 2, 3, 7, network.graph.n_layers):
        (trial, branch), (same, twin) = alone.run(n), relayed.run(n)
        assert trial.model_dump(exclude=times) == same.model_dump(exclude=times)
        assert snapshot(branch) == snapshot(twin)
        assert sum(t.nbytes for kept in relay.kept.values() for t in kept[1]) <= room
    assert (relay.spared > 0) == (room > 0)


def test_a_curve_goes_on_elsewhere_and_never_mixes_bases_unasked(
    folder, flags, trained, tmp_path, monkeypatch, capsys
):
    def curve(out, *more):
        words = ["curve", "--data", str(folder), "--split", "4,2", *flags(SMALL), *more]
        return main([*words, "--out", str(tmp_path / out)])

    real = BranchedNetwork.train_branch

    def stopped(*arguments, **options):
        if len(trained) == 3:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    def rounded_otherwise(*arguments, **options):
        (part := real(*arguments, **options)).head.weight.mul_(1.0001)
        return part

    monkeypatch.setenv("EVERLEARN_HOME", str(tmp_path / "first machine"))
    monkeypatch.setattr(BranchedNetwork, "train_branch", stopped)
    assert curve("with base") == 130
    assert not list(tmp_path.rglob("curve.json"))
    no_base = shutil.ignore_patterns("base")
    shutil.copytree(tmp_path / "with base", tmp_path / "without", ignore=no_base)
    monkeypatch.setenv("EVERLEARN_HOME", str(tmp_path / "second machine"))
    monkeypatch.setattr(BranchedNetwork, "train_branch", rounded_otherwise)
    assert curve("with base", "--seed", "1") == curve("without") == 2
    assert "grew from another base" in capsys.readouterr().err
    assert curve("with base") == 0
    assert trained == (whole := Curve.load(tmp_path / "with base")).column("n")
    assert whole.name.endswith("seed 0")
    assert curve("without", "--another-base") == 0
    assert Curve.load(tmp_path / "without").name.endswith("on 2 bases")
    assert [path.name for path in (tmp_path / "without").iterdir()] == ["curve.json"]


def test_a_search_is_stored_under_its_networks_weights(folder, trained, tmp_path, capsys):
    def search():
        trained.clear()
        given = SMALL | {"network": f"local-dir:{tmp_path}", "pretrained": True}
        run_search(BranchStudy(folder, (4, 2), **given), budget=2)
        return len(trained)

    for seed in range(2):
        torch.manual_seed(seed)
        save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
        assert (search(), search()) == (2, 0)
        assert capsys.readouterr().err.count("trained nothing") == 1


def test_the_older_method_sweeps_once_and_then_guesses(folder):
    result, network = run_search(BranchStudy(folder, (2, 2, 2), **SMALL), strategy="similarity")
    first, second = (len(search.trials) for search in result.searches)
    assert first == network.graph.n_layers + 1
    assert second <= 2


@pytest.mark.parametrize(
    ("side", "given", "said"), [(64, {}, 1), (64, {"image_size": 16}, 0), (32, {}, 0)]
)
def test_shrinking_photographs_is_said(tmp_path, capsys, side, given, said):
    for c, i in product(range(2), range(10)):
        (tmp_path / str(c)).mkdir(exist_ok=True)
        Image.new("RGB", (side, side), (c, i, 0)).save(tmp_path / str(c) / f"{i}.png")
    BranchStudy(tmp_path, (1, 1), **given)
    assert capsys.readouterr().err.count("shrinks these images to 32 pixels") == said
