"""The `everlearn` command. Heavy imports wait until a command runs."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import everlearn
from everlearn.errors import EverlearnError
from everlearn.storage import check_writable

if TYPE_CHECKING:
    from everlearn.runs.records import Record


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise EverlearnError(f"{message}. See '{self.prog} --help'.")


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.replace("/", ",").split(",")]


def build_parser() -> Parser:
    parser = Parser(prog="everlearn", description="Learn new classes without the old images.")
    parser.add_argument("--version", action="version", version=everlearn.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="teach a method a stream of tasks and score it")
    run.add_argument("method", metavar="METHOD", help="koppa, coda, ranpac, ft, and others")
    run.add_argument("--tasks", type=int, metavar="N", help="default: 10, or fewer for few classes")
    _add_shared_options(run, "result.json")
    run.add_argument("--fresh", action="store_true", help="train even if this run is in the store")
    run.set_defaults(action=_run)

    sweep = commands.add_parser("sweep", help="run a plan of methods, datasets and seeds")
    add = sweep.add_argument
    add("plan", metavar="PLAN", help="a TOML file, or a ready plan such as cifar100 or heads")
    add("--profile", metavar="P", help="instead of the plan's")
    add("--seeds", type=sizes, metavar="S,S", help="instead of the plan's")
    add(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run on Ray, here or on a cluster",
    )
    add("--workers", type=int, metavar="N", help="runs at a time on Ray (default: one a GPU)")
    _add_settings_and_out(sweep, "the results and their report")
    sweep.set_defaults(action=_sweep)

    report = commands.add_parser("report", help="write tables and plots of the results in a folder")
    report.add_argument("folder", type=Path, metavar="DIR", help="searched for result.json files")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: the same folder")
    report.set_defaults(action=_report)

    search = commands.add_parser("search", help="find how many layers each new branch can share")
    add = search.add_argument
    add("--threshold", type=float, default=2.0, metavar="T", help="points to give up (default: 2)")
    add(
        "--strategy",
        default="crossing",
        help="crossing, ei, pi, bisection, random, sweep, similarity",
    )
    add(
        "--budget", type=int, metavar="N", help="trainings for each branch, with n = 0 (default: 7)"
    )
    add("--answer", default="largest", help="largest (default), or closest as in the paper")
    search.set_defaults(action=_search)

    curve = commands.add_parser("curve", help="train a branch at every cut")
    curve.set_defaults(action=_curve)
    for command, output in ((search, "search.json and model/"), (curve, "curve.json")):
        command.add_argument(
            "--split", type=sizes, default=[70, 30], help="classes in each task (default: 70,30)"
        )
        _add_shared_options(command, output)

    strategies = commands.add_parser("strategies", help="compare searches on the recorded curves")
    strategies.add_argument("--seeds", type=int, default=50, metavar="N", help="default: 50")
    strategies.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for strategies.json"
    )
    strategies.set_defaults(action=_strategies)
    return parser


def _add_shared_options(command: argparse.ArgumentParser, output: str) -> None:
    add = command.add_argument
    add("--data", metavar="NAME|FOLDER", help="a dataset's name or a folder of class folders")
    add(
        "--profile",
        metavar="P",
        help="quick, laptop or paper (default: EVERLEARN_PROFILE or quick)",
    )
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    _add_settings_and_out(command, output)


def _add_settings_and_out(command: argparse.ArgumentParser, output: str) -> None:
    add = command.add_argument
    add("--device", metavar="D", help="cpu, cuda, cuda:1 or mps (default: the fastest present)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting; repeatable",
    )
    add("--out", type=Path, required=True, metavar="DIR", help=f"the folder for {output}")


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    keywords: dict[str, Any] = {"device": arguments.device} if arguments.device else {}
    for item in arguments.set:
        key, equals, value = item.partition("=")
        if not equals:
            raise EverlearnError(f"--set {item} has no value. Write it as in --set epochs=5.")
        if key in {*vars(arguments), "n_tasks"} - {"device"}:
            raise EverlearnError(f"{key} has an option of its own. Pass that instead of --set.")
        keywords[key] = value
    return keywords


def _shared_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return _settings(arguments) | {n: getattr(arguments, n) for n in ("data", "profile", "seed")}


def _finish(result: "Record", out: Path) -> int:
    result.save(out)
    print(result)
    return 0


def _run(arguments: argparse.Namespace) -> int:
    keywords = _shared_keywords(arguments) | {"n_tasks": arguments.tasks, "fresh": arguments.fresh}
    return _finish(everlearn.run(arguments.method, **keywords), arguments.out)


def _sweep(arguments: argparse.Namespace) -> int:
    from everlearn.runs.cluster import on_ray
    from everlearn.runs.plan import read_plan
    from everlearn.runs.sweep import in_this_process, sweep

    if arguments.workers is not None and (arguments.workers < 1 or not arguments.ray):
        raise EverlearnError("--workers counts Ray's workers. Pass --ray, and at least 1.")
    given = {n: getattr(arguments, n) for n in ("profile", "seeds") if getattr(arguments, n)}
    jobs = read_plan(arguments.plan, given | {"settings": _settings(arguments)})
    ray = partial(on_ray, address=arguments.ray, workers=arguments.workers)
    tally = sweep(jobs, arguments.out, ray if arguments.ray else in_this_process)
    print(tally)
    if tally.ran or tally.skipped:
        _report(argparse.Namespace(folder=arguments.out, out=None))
    return int(bool(tally.failed))


def _report(arguments: argparse.Namespace) -> int:
    from everlearn.display.benchmark_plots import write_report
    from everlearn.runs.report import find_results, group

    page = write_report(group(find_results(arguments.folder)), arguments.out or arguments.folder)
    print(f"Wrote {page}, with report.csv, report.tex and the plots beside it.")
    return 0


def _search(arguments: argparse.Namespace) -> int:
    from everlearn.runs.branch_runs import run_search
    from everlearn.runs.branch_study import BranchStudy

    study = BranchStudy(split=arguments.split, **_shared_keywords(arguments))
    request = (arguments.threshold, arguments.strategy, arguments.budget, arguments.answer)
    result, network = run_search(study, *request)
    network.save(arguments.out / "model")
    return _finish(result, arguments.out)


def _curve(arguments: argparse.Namespace) -> int:
    from everlearn.runs.branch_runs import run_curve
    from everlearn.runs.branch_study import BranchStudy

    study = BranchStudy(split=arguments.split, **_shared_keywords(arguments))
    return _finish(run_curve(study), arguments.out)


def _strategies(arguments: argparse.Namespace) -> int:
    from everlearn import recorded
    from everlearn.runs.strategy_benchmark import compare_strategies

    curves = list(recorded.curves().values())
    return _finish(compare_strategies(curves, arguments.seeds), arguments.out)


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 1 if a sweep's run failed, 2 after a user's mistake, and 130 when interrupted."""
    try:
        arguments = build_parser().parse_args(argv)
        if arguments.out:
            check_writable(arguments.out)
        return arguments.action(arguments)
    except EverlearnError as error:
        print(f"everlearn: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("everlearn: interrupted.", file=sys.stderr)
        return 130
