"""Compare PlanMemory with TVM's StaticPlanBlockMemory, in TVM's own VM.

    PYTHONPATH=tests python benchmarks/tvm_relax.py [--no-fuse] [--share-arena] [MODEL...]

Prints a Markdown table. Fails if outputs differ, a tensor is copied, or our plan is the larger.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import tvm
from tvm import relax
from tvm_layers import Model
from tvm_models import ARCHITECTURES
from tvm_runner import arguments, compile_with, identical, load, observe

import memplan.tvm


@dataclass
class Side:
    """One model under one planner."""

    storage_bytes: int
    lower_bound_bytes: int
    pooled_bytes: int
    planning_seconds: float
    run: Callable[[], object]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(model: Model, our_planner: tvm.transform.Pass, fuse: bool) -> tuple[Side, Side]:
    sides, results = [], []
    calls = arguments(model)
    for planner in (relax.transform.StaticPlanBlockMemory(), our_planner):
        executable, before, after = compile_with(model.module, planner, fuse=fuse)
        result, observer = observe(executable, model)
        if observer.copied_bytes or not all(np.isfinite(array).all() for array in result):
            raise SystemExit(f"{planner.info.name} copied a tensor, or an output is not finite")
        vm = load(executable)
        functions = memplan.tvm.estimate(after).functions
        results.append(result)
        sides.append(
            Side(
                storage_bytes=max(function.planned_bytes for function in functions),
                lower_bound_bytes=max(function.lower_bound_bytes for function in functions),
                pooled_bytes=observer.pooled_bytes,
                planning_seconds=min(seconds(partial(planner, before)) for _ in range(2)),
                run=partial(run_all, vm, calls),
            )
        )
    stock, ours = sides
    if not identical(*results):
        raise SystemExit("the outputs differ")
    if ours.storage_bytes > stock.storage_bytes:
        raise SystemExit("our plan is larger than TVM's")
    return stock, ours


def run_all(vm: relax.VirtualMachine, calls: list[tuple[str, list[tvm.runtime.Tensor]]]) -> None:
    for name, args in calls:
        vm[name](*args)


def run_times(stock: Side, ours: Side, rounds: int) -> list[str]:
    """Alternate the two, so that drift in the machine's speed falls on both."""
    samples: tuple[list[float], list[float]] = ([], [])
    for turn in range(rounds):
        for index in (turn % 2, 1 - turn % 2):
            samples[index].append(seconds((stock, ours)[index].run) * 1000)
    return [
        f"{statistics.median(times):.1f} ± {(max(times) - min(times)) / 2:.1f}" for times in samples
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ARCHITECTURES))
    parser.add_argument("--no-fuse", action="store_true", help="use the pipeline named default")
    parser.add_argument("--share-arena", action="store_true", help="one arena for all functions")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each side")
    args = parser.parse_args()
    if unknown := set(args.models) - set(ARCHITECTURES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    header = ["Model", "TVM", "Ours", "Bound", "Ratio", "Ratio in the VM"]
    header += ["Plan ms, TVM", "Plan ms, ours", "Run ms, TVM", "Run ms, ours"]
    print(f"TVM {tvm.__version__}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    planner, ratios = memplan.tvm.PlanMemory(share_arena=args.share_arena), []
    for name in args.models or ARCHITECTURES:
        stock, ours = measure(ARCHITECTURES[name](), planner, fuse=not args.no_fuse)
        ratios.append(
            (ours.storage_bytes / stock.storage_bytes, ours.pooled_bytes / stock.pooled_bytes)
        )
        sizes = (stock.storage_bytes, ours.storage_bytes, ours.lower_bound_bytes)
        cells = [name, *(f"{size:,}" for size in sizes), *(f"{ratio:.3f}" for ratio in ratios[-1])]
        cells += [f"{side.planning_seconds * 1000:.0f}" for side in (stock, ours)]
        print(f"| {' | '.join(cells + run_times(stock, ours, args.rounds))} |", flush=True)
    means = (f"{statistics.geometric_mean(column):.3f}" for column in zip(*ratios, strict=True))
    print(f"| Geometric mean | | | | {' | '.join(means)} | | | | |")


if __name__ == "__main__":
    main()
