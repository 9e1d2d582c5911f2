import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.simulated import mlp

EXAMPLE = Path(__file__).parents[3] / "examples" / "two_devices.json"


@pytest.fixture
def write(tmp_path):
    def write(name, document):
        path = tmp_path / name
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    return write


def document(completed, status=0):
    assert completed.returncode == status, completed.stderr
    return json.loads(completed.stdout)


def example():
    return json.loads(EXAMPLE.read_text())


def test_the_worked_example(cli):
    result = document(cli("simulate", EXAMPLE, "--json"))
    assert result["latency_seconds"] == pytest.approx(225.365e-6, abs=1e-9)
    assert [(it["id"], it["peak_bytes"]) for it in result["devices"]] == [(0, 1920000), (1, 640000)]
    text = cli("simulate", EXAMPLE).stdout
    for phrase in ["225.365 µs", "1,920,000 B", "No topology was given", "live peak", "arena"]:
        assert phrase in text


def test_an_overflow_exits_with_1_and_names_its_operator_and_device(cli):
    assert cli("simulate", EXAMPLE, "--capacity", "1920000").returncode == 0
    completed = cli("simulate", EXAMPLE, "--capacity", "1920000", "--overhead", "1", "--json")
    overflow = document(completed, 1)["overflow"]
    assert (overflow["device"], overflow["operator_name"], overflow["needed_bytes"]) == (
        0,
        "MatMul#0",
        1920001,
    )
    assert 'device 0 overflows first, at "MatMul#0"' in completed.stderr


@pytest.mark.parametrize(
    ("topology", "cause"),
    [
        ({"devices": 1}, "unknown device 1"),
        (
            {"links": [{"first": 0, "second": 2, "bandwidth": 1e9}]},
            "no link between devices 0 and 1",
        ),
        ({"preset": "h1000"}, "choose from default, a100"),
        ({"flop": 1e12}, "flops"),
        ({"intra_node": {"bandwidth": -1}}, "t.json: intra_node.bandwidth must be"),
        ({"devices": 2**40}, "t.json: devices"),
        ({"format": "memplan.topology", "version": 2}, "version"),
        ("[1, 2", "t.json"),
    ],
)
def test_a_bad_topology_exits_with_2(cli, write, topology, cause):
    completed = cli("simulate", EXAMPLE, "--topology", write("t.json", topology), "--json")
    assert (completed.returncode, completed.stdout) == (2, "")
    assert cause in completed.stderr


def test_other_bad_input_exits_with_2(cli, write):
    mismatched = example()
    mismatched["functions"][0]["ops"][1]["type"] = "AllReduce"
    costs = write("costs.json", {"costs": []})
    for arguments, cause in [
        ([write("g.json", mismatched)], "mismatched collective"),
        ([write("mlp.json", mlp(8).to_json()), "--stages", "5"], "more stages than layers"),
        ([EXAMPLE, "--data-parallel", "2"], "already names 2 devices"),
        ([EXAMPLE, "--schedule", "zigzag"], "choose from 1f1b, gpipe"),
        ([EXAMPLE, "-o", costs.with_suffix(".csv")], "written as .json, .trace.json"),
        ([EXAMPLE, "--costs", costs, "-o", costs], "would be lost"),
        (
            [EXAMPLE, "--costs", write("c.json", {"costs": [{"seconds": 1}]})],
            "needs a name or a type",
        ),
        ([write("table.csv", "id,lower,upper,size\na,0,1,8\n")], "table.csv"),
    ]:
        completed = cli("simulate", *arguments)
        assert completed.returncode == 2
        assert cause in completed.stderr


def test_an_operator_with_no_cost_model_is_reported_until_it_is_measured(cli, write):
    graph = example()
    graph["functions"][0]["ops"][0]["type"] = "Mystery\x1b[2J"
    path = write("g.json", graph)
    assert (
        r"1 operator with no cost model, charged only a launch: Mystery\x1b[2J"
        in cli("simulate", path).stdout
    )
    costs = write("costs.json", {"costs": [{"type": "Mystery\x1b[2J", "seconds": 2}]})
    result = document(cli("simulate", path, "--costs", costs, "--json"))
    assert (result["unmodelled"], result["measured_operators"]) == ([], 1)
    assert result["latency_seconds"] == pytest.approx(2 + 204.8e-6)


def test_a_trace_has_slices_that_never_overlap_and_counters_that_reach_each_peak(
    cli, write, tmp_path
):
    costs = write("costs.json", {"costs": [{"type": "Relu", "seconds": 0}]})
    arguments = [write("mlp.json", mlp(8).to_json()), "--stages", "2", "--microbatches", "3"]
    arguments += ["--costs", costs, "--communication-stream", "-o", tmp_path / "run.trace.json"]
    result = document(cli("simulate", *arguments, "--json"))
    events = json.loads((tmp_path / "run.trace.json").read_text())["traceEvents"]
    processes = [event["pid"] for event in events if event["name"] == "process_name"]
    for device, process in zip(result["devices"], processes, strict=True):
        own = [event for event in events if event["pid"] == process]
        counters = [event for event in own if event["ph"] == "C"]
        assert max(event["args"]["total"] for event in counters) == device["peak_bytes"]
        assert counters[-1]["args"]["total"] == device["events"][-1]["after_bytes"]
        assert len({event["ts"] for event in counters}) == len(counters)
        slices = [event for event in own if event["ph"] == "X"]
        assert len(slices) == len(device["events"])
        ends = {}
        for event in slices:
            assert round(1000 * event["ts"]) >= ends.get(event["tid"], 0)
            ends[event["tid"]] = round(1000 * (event["ts"] + event["dur"]))
        assert len(ends) == 2


@pytest.fixture
def onnx_mlp(tmp_path):
    nodes, weights = [], []
    for i in range(6):
        weights.append(numpy_helper.from_array(np.zeros((64, 64), np.float32), f"w{i}"))
        name = f"/blocks.{i // 2}/linear{i % 2}/MatMul"
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"], name))
    ends = [
        [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", 64])]
        for x in ("x0", "x6")
    ]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "mlp", *ends, weights)), tmp_path / "mlp.onnx"
    )
    return tmp_path / "mlp.onnx"


def test_an_onnx_model_is_spread_by_its_blocks(cli, onnx_mlp):
    arguments = [
        "--batch",
        "48",
        "--batch-dim",
        "batch",
        "--data-parallel",
        "2",
        "--stage-layers",
        "1,2",
    ]
    result = document(cli("simulate", onnx_mlp, *arguments, "--microbatches", "3", "--json"))
    assert result["microbatch_size"] == 8
    assert [it["layers"] for it in result["devices"][::2]] == [
        ["blocks.0"],
        ["blocks.1", "blocks.2"],
    ]
    assert [it["peak_split"]["weights"] // 16384 for it in result["devices"]] == [2, 2, 4, 4]


def test_a_sweep_prints_the_flags_that_reproduce_its_best(cli, onnx_mlp):
    model = [onnx_mlp, "--batch-dim", "batch", "--capacity", "80kB"]
    arguments = ["sweep", *model, "--devices", "2", "--batch", "8"]
    best = document(cli(*arguments, "--json"))["configurations"][0]
    flags = next(line for line in cli(*arguments).stdout.splitlines() if "--data-parallel" in line)
    alone = document(cli("simulate", *model, *flags.split(), "--json"))
    assert (alone["latency_seconds"], alone["peak_bytes"]) == (
        best["latency_seconds"],
        best["peak_bytes"],
    )


def test_a_sweep_in_which_nothing_fits_exits_with_1(cli, write):
    completed = cli(
        "sweep", write("mlp.json", mlp(8).to_json()), "--devices", "4", "--capacity", "1KiB"
    )
    assert completed.returncode == 1
    assert "Nothing fits" in completed.stdout
