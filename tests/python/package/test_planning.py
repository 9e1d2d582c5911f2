import dataclasses
import json
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import memplan
from memplan import Buffer, Gap, InputError, Pool, Problem, Status
from support.tables import hard_problem

BUFFERS = [Buffer("big", 0, 1, 1024), Buffer("left", 1, 3, 512), Buffer("right", 2, 4, 512)]
COLUMNS = {"lower": [0, 1, 2], "upper": [1, 3, 4], "size": [1024, 512, 512]}


def stacked(problem):
    return np.cumsum([0] + [buffer.size for buffer in problem.buffers[:-1]])


@pytest.mark.parametrize(
    "source",
    [
        BUFFERS,
        iter(BUFFERS),
        Problem(BUFFERS),
        COLUMNS,
        {name: np.array(values, dtype=np.uint16) for name, values in COLUMNS.items()},
        {name: np.array(values, dtype=np.float32) for name, values in COLUMNS.items()},
        {
            "start": [0, 1, 2],
            "end": [0, 2, 3],
            "size": COLUMNS["size"],
            "offset": [0, None, np.nan],
        },
        np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS)),
    ],
)
def test_every_form_of_a_problem_gives_the_same_arena(source):
    plan = memplan.plan(source)
    assert (plan.arena_bytes, plan.gap_bytes, plan.status) == (1024, 0, "optimal")
    assert [(b.lower, b.upper, b.size) for b in plan.buffers] == [
        (b.lower, b.upper, b.size) for b in BUFFERS
    ]


def test_problems_and_plans_survive_files_and_pickling(tmp_path):
    problem = Problem(
        (
            Buffer('é "a"', 0, 4, 8, alignment=3, hint=6, gaps=(Gap(1, 2, 0, 4),)),
            Buffer("b", 1, 2, 4, pool="fast"),
            Buffer("c", 0, 1, 1, offset=9),
        ),
        pools=(
            Pool("fast", base=16, padding=2, alignment=4, capacity=64, whole_objects=True),
            Pool(),
        ),
        name="decode",
    )
    (tmp_path / "problem.json").write_text(problem.to_json())
    assert memplan.read_problem(tmp_path / "problem.json") == problem
    plan = memplan.plan(tmp_path / "problem.json")
    plan.save(tmp_path / "plan.json")
    assert memplan.read_plan(tmp_path / "plan.json") == plan == pickle.loads(pickle.dumps(plan))
    assert json.loads(plan.to_json())["arena_bytes"] == 10 + 22


def test_a_missed_capacity_is_a_status_and_not_an_error():
    assert memplan.plan(BUFFERS, capacity="1KiB").status is Status.OPTIMAL
    plan = memplan.plan(BUFFERS, capacity=1023)
    assert plan.status is Status.INFEASIBLE
    assert memplan.verify(BUFFERS, plan) == []
    assert "capacity of 1023" in memplan.verify(BUFFERS, plan, capacity=1023)[0].message


def test_verify_takes_offsets_and_names_the_buffers_at_fault():
    assert memplan.verify(BUFFERS, {"big": 0, "left": 0, "right": 512}) == []
    (violation,) = memplan.verify(BUFFERS, {"big": 0, "left": 0, "right": 511})
    assert set(violation.buffers) == {"left", "right"}
    assert memplan.verify([dataclasses.replace(b, offset=0) for b in BUFFERS]) != []


def test_a_callable_can_be_the_only_algorithm():
    plan = memplan.plan(BUFFERS, algorithms=stacked)
    assert plan.offsets == {"big": 0, "left": 1024, "right": 1536}
    assert plan.functions[0].algorithm == "stacked"


def test_faulty_algorithms_are_named_and_lose():
    def throws(problem):
        raise KeyError("oops")

    plan = memplan.plan(
        BUFFERS, algorithms=["auto", throws, lambda p: [0, 0, 0], lambda p: None], compare=True
    )
    errors = {attempt.algorithm: attempt.error for attempt in plan.pools[0].attempts}
    assert plan.arena_bytes == 1024
    assert "KeyError: 'oops'" in errors["throws"]
    assert "overlap" in errors["<lambda>"]
    assert "expected a sequence" in errors["<lambda>-3"]


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ([Buffer("a", 0, 1, 1.5)], {}, TypeError, r"buffers\[0\].size: expected an integer"),
        ([Buffer("a", 0, 1, 2**70)], {}, InputError, r"buffers\[0\].size: .* overflows"),
        ([Buffer("a", 1, 0, 1)], {}, InputError, "reversed"),
        ([("a", 0, 1, 1)], {}, TypeError, "expected Buffer"),
        (COLUMNS | {"size": [1, 2]}, {}, InputError, "differ in length"),
        (COLUMNS | {"size": [1, 2.5, 3]}, {}, InputError, "row 1.*not a whole number"),
        (COLUMNS | {"size": [1, 1e17, 3]}, {}, InputError, "lost digits"),
        ("absent.csv", {}, InputError, "absent.csv: cannot read"),
        (3, {}, TypeError, "not int"),
        (BUFFERS, {"algorithm": "naive"}, TypeError, "did you mean 'algorithms'"),
        (BUFFERS, {"algorithms": "best"}, InputError, "best"),
        (BUFFERS, {"capacity": "1 parsec"}, InputError, "capacity: .*unknown unit"),
    ],
)
def test_bad_input_names_its_place(source, options, error, message):
    with pytest.raises(error, match=message):
        memplan.plan(source, **options)


def test_ctrl_c_from_another_thread_returns_the_best_plan_so_far():
    """The other thread can only run because the search has released the GIL."""
    problem = hard_problem()
    searching = threading.Event()

    def press_ctrl_c():
        searching.wait()
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    try:
        plan = memplan.plan(problem, time_limit=20, threads=1, progress=lambda _: searching.set())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert plan.interrupted
    assert memplan.verify(problem, plan) == []


def test_an_error_in_the_progress_callback_reaches_the_caller():
    def progress(state):
        raise LookupError(state.best_bytes >= state.lower_bound_bytes > 0)

    with pytest.raises(LookupError, match="True"):
        memplan.plan(hard_problem(), time_limit=20, threads=1, progress=progress)


def test_a_framework_is_imported_only_when_its_adapter_is_used():
    script = (
        "import memplan, sys; assert 'onnx' not in sys.modules; "
        "memplan.onnx.read; assert 'onnx' in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
