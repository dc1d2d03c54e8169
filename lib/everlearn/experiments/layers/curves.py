"""A branch at every cut. That takes hours, so the work can move from one machine to another."""

import hashlib
import shutil
import sys
from pathlib import Path

from everlearn.experiments.layers.journal import Journal
from everlearn.experiments.layers.measure import Trials
from everlearn.experiments.layers.results import Curve
from everlearn.experiments.layers.studies import BranchStudy
from everlearn.learners.branched.model import load_branched
from everlearn.learners.branched.trunks import Relay
from everlearn.support.errors import EverlearnError
from everlearn.support.model_files import MANIFEST
from everlearn.support.progress import progress
from everlearn.support.storage import check_writable, locked, replaceable

UNFINISHED = "unfinished-curve"


def run_curve(study: BranchStudy, out: Path, another_base: bool = False) -> Curve:
    """Save the curve in `out`. Until it is whole, a folder there holds its trials and its base."""
    if len(study.tasks) != 2:
        raise EverlearnError("A curve has one base and one branch. Give two sizes, as in 70,30.")
    check_writable(out)
    replaceable(out / Curve.file_name, Curve.format)
    record, place = study.record("curve"), out / UNFINISHED
    recipe = study.settings.model_dump_json(exclude={"device"})
    identity = hashlib.sha256(f"{recipe} {study.split} {record['data_fingerprint']}".encode())
    n_layers = study.untrained.graph.n_layers
    kept = Journal(place / "trials.json", n_layers, identity.hexdigest()[:16])
    brought = kept and (place / "base" / MANIFEST).exists()
    network = load_branched(place / "base", device=str(study.device)) if brought else study.base()
    weights, origin = network.weights_hash(), record["provenance"]
    if kept and kept[max(kept)]["base_weights"] != weights and not another_base:
        raise EverlearnError(
            f"The {len(kept)} trials in {place} grew from another base than this machine's. Copy "
            f"{place / 'base'} from the machine that made them, or pass --another-base for a "
            f"curve that says that it mixes bases. To start again, delete {place}."
        )
    machine = f"{origin.hardware}, {origin.precision}, commit {origin.commit}"
    with locked(folder := study.folder(network, "curve")):
        if not brought:
            shutil.rmtree(place / "base", ignore_errors=True)
            network.save(place / "base")
        stored = Journal(folder / "trials.json", n_layers)
        trials = Trials(network, study.tasks, Relay(network.graph))
        if done := len(kept | stored):
            print(f"Resuming with {done} of the {n_layers + 1} cuts trained.", file=sys.stderr)
        for n in progress([n for n in range(n_layers + 1) if n not in kept], "curve", "cut"):
            if n not in stored:
                trial = trials.run(n)[0].model_dump()
                stored.add(n, trial | {"base_weights": weights, "machine": machine})
            kept.add(n, stored[n])
        curve = Curve(**record, trials=[kept[n] for n in sorted(kept)])
        curve.save(out)
        shutil.rmtree(place, ignore_errors=True)
    return curve
