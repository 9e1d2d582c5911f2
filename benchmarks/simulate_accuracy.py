"""Compare simulations with real torch.distributed runs on local gloo processes.

python benchmarks/simulate_accuracy.py memory
python benchmarks/simulate_accuracy.py time     # needs an idle machine
"""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

from memplan import Parallelism

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import distributed_runs as runs

MODELS = ["mlp", "transformer"]


def plain(ranks: int) -> list[Parallelism]:
    return [
        Parallelism(data_parallel=ranks),
        Parallelism(stages=ranks, microbatches=2 * ranks, schedule="gpipe"),
        Parallelism(stages=ranks, microbatches=2 * ranks, schedule="1f1b"),
    ]


def combined(ranks: int) -> list[Parallelism]:
    found = [
        Parallelism(data_parallel=ranks, shard="optimizer"),
        Parallelism(data_parallel=ranks, shard="gradients"),
        Parallelism(data_parallel=ranks, shard="weights"),
    ]
    # Two replicas: alone they accumulate gradients, and on four ranks they have two stages.
    stages = ranks // 2
    return [
        *found,
        Parallelism(data_parallel=2, stages=stages, microbatches=4),
        Parallelism(data_parallel=2, stages=stages, microbatches=4, shard="optimizer"),
        Parallelism(data_parallel=2, stages=stages, microbatches=4, shard="gradients"),
        Parallelism(data_parallel=2, stages=stages, microbatches=4, shard="weights"),
    ]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def peak_cells(predicted: list[int], measured: list[int]) -> list[str]:
    errors = [ours / real - 1 for ours, real in zip(predicted, measured, strict=True)]
    peaks = "; ".join(f"{peak:,}" for peak in measured)
    return [
        f"{measured[0]:,} each" if len(set(measured)) == 1 else peaks,
        f"{round(max(errors, key=abs), 4) or 0:+.2%}",
    ]


def compare_memory(scale: int) -> None:
    columns = [f"{model}: each rank's measured bytes | Worst error" for model in MODELS]
    print_row("Run", *columns)
    print("|---|---|--:|---|--:|")
    for ranks in (2, 4):
        with runs.process_group(ranks) as run:
            for parallelism in plain(ranks) + combined(ranks):
                cells = []
                for model in MODELS:
                    case = runs.Case(model, parallelism, scale)
                    predicted = [device.peak_bytes for device in case.simulate().devices]
                    cells += peak_cells(predicted, run(runs.peak_bytes, case))
                print_row(str(case).partition(", ")[2], *cells)


def compare_time(scale: int, rounds: int, repeats: int) -> None:
    print("| Run | Measured | Predicted | Error | Range of the errors |\n|---|--:|--:|--:|--:|")
    with runs.process_group(2) as run:
        for model in MODELS:
            cases = [runs.Case(model, parallelism, scale) for parallelism in plain(2)]
            outcomes: list[list[tuple[float, float, float]]] = [[] for _ in cases]
            for _ in range(rounds):
                costs = run(runs.calibrated_costs, cases[0], repeats)[0]
                for case, results in zip(cases, outcomes, strict=True):
                    real = run(runs.step_seconds, case, repeats)[0]
                    ours = case.simulate(costs=costs).latency_seconds
                    results.append((ours / real - 1, real, ours))
            for case, results in zip(cases, outcomes, strict=True):
                error, real, ours = statistics.median_low(results)
                spread = f"{min(results)[0]:+.1%} to {max(results)[0]:+.1%}"
                times = [f"{1e3 * seconds:.1f} ms" for seconds in (real, ours)]
                print_row(str(case), *times, f"{error:+.1%}", spread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    memory, time = commands.add_parser("memory"), commands.add_parser("time")
    for command, scale in (memory, 1), (time, 4):
        command.add_argument("--scale", type=int, default=scale, help="multiplies the widths")
    time.add_argument("--rounds", type=int, default=3, help="each calibrates and measures anew")
    time.add_argument("--repeats", type=int, default=5, help="the steps timed in a round")
    arguments = parser.parse_args()
    if arguments.what == "memory":
        compare_memory(arguments.scale)
    else:
        compare_time(arguments.scale, arguments.rounds, arguments.repeats)


if __name__ == "__main__":
    main()
