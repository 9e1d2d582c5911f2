"""Past a limit the command refuses, and within them a small file stays cheap, under caps."""

import json
import os

import pytest

HEADER = "id,lower,upper,size\n"
PLAN_FILES = ("-o", "p.json", "-o", "p.csv", "-o", "p.h", "-o", "p.svg", "-o", "p.trace.json")


def chain(*tensors, kind="Relu"):
    names = [f"t{at}" for at in range(len(tensors))]
    function = {
        "tensors": [{"name": name} | tensor for name, tensor in zip(names, tensors, strict=True)],
        "inputs": names[:1],
        "outputs": names[-1:],
        "ops": [
            {"type": kind, "inputs": [names[at]], "outputs": [name]}
            for at, name in enumerate(names[1:])
        ],
    }
    return json.dumps({"functions": [function]})


def nested_regions(depth, innermost=""):
    opening = '{"type": "If", "regions": [{"ops": ['
    return '{"functions": [{"ops": [' + opening * depth + innermost + "]}]}" * (depth + 1)


@pytest.mark.parametrize(
    ("name", "size"),
    [("a.csv", 512 << 20), ("a.json", 512 << 20), ("a.tflite", 2 << 30), ("a.onnx", 2 << 30)],
)
def test_a_file_that_is_too_large_is_not_read(packaged, capped, name, size):
    os.truncate(packaged.folder / packaged.write(name, ""), size + 1)
    assert "limit" in packaged("plan", name, status=2, **capped(512)).stderr


def stateful_functions(count):
    def function(at):
        return {"name": f"f{at}", "tensors": [{"name": f"s{at}", "shape": [1], "role": "state"}]}

    return json.dumps({"functions": [function(at) for at in range(count)]})


PAST_A_LIMIT = {
    "rows": ("4000000 buffers", 256, lambda: HEADER + "a,0,1,1\n" * 4_000_001),
    "columns": ("16384 cells", 256, lambda: HEADER + "," * 20_000_000),
    "cells": (
        "100000000 cells",
        256,
        lambda: "id,lower,upper,size" + ",x" * 16_000 + "\na,0,1,1" * 7000,
    ),
    "title": ("no header", 256, lambda: "title\n" * 1000 + HEADER),
    "size": ("2^61", 256, lambda: HEADER + f"a,0,1,{2**61}\nb,0,1,1\n"),
    "buffers": ("4000000 buffers", 768, lambda: '{"buffers": [0' + ",0" * 4_000_000 + "]}"),
    "operators": (
        "10000000 elements",
        768,
        lambda: '{"functions": [{"ops": [0' + ",0" * 10_000_000 + "]}]}",
    ),
    "values": (
        "50000000 values",
        1536,
        lambda: '{"a": [[' + "],[".join(["0" + ",0" * 999] * 50_000) + "]]}",
    ),
    "state": ("product is 1000000", 256, lambda: stateful_functions(1001)),
    "nesting": ("512 deep", 256, lambda: '{"a":' * 1_000_000),
    "regions": ("64", 256, lambda: nested_regions(65)),
    "rank": ("64", 256, lambda: chain({"shape": [1] * 65}, {"shape": [1]})),
    "shape": ("overflow", 256, lambda: chain({"shape": [2**31] * 3}, {"shape": [1]})),
}


@pytest.mark.parametrize(("limit", "mebibytes", "text"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_message_gives_it(native, capped, limit, mebibytes, text):
    assert limit in native("plan", native.write("in", text()), status=2, **capped(mebibytes)).stderr


def test_a_long_list_deep_in_a_document_costs_only_its_length(native, capped):
    text = nested_regions(120, '{"type": "A", "after": [' + "0," * 300_000 + "-1]}")
    result = native("plan", native.write("in.json", text), status=2, **capped())
    assert "ops[0].after[300000]: expected 0 or more" in result.stderr


def test_memory_that_runs_out_within_the_limits_is_an_error_like_any_other(native, capped):
    native.write("in.json", '{"buffers": [' + "{}," * 3_000_000 + "{}]}")
    assert "needs more memory" in native("plan", "in.json", status=2, **capped(128)).stderr


HUGE = {
    "t.csv": "id,lower,upper,size,alignment,gaps\n"
    f"a,{-(2**63) + 1},{2**63 - 1},{2**59},1,5-{2**62}\nb,0,{2**62},{2**59},{2**58},\nc,0,1,1,3,\n",
    "g.json": chain(*[{"shape": [2**20, 2**20, 2**15]}] * 3),
    "d.json": chain({"shape": [2**40]}, {"shape": [2**40], "device": 131_071}, kind="Send"),
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_numbers_cost_nothing_in_any_output(native, capped, name):
    native.write(name, HUGE[name])
    native("plan", name, *PLAN_FILES, "--html", "p.html", "--threads", 2, **capped())
    native("estimate", name, "--threads", 2, **capped())
    native("verify", name, "p.json", **capped())
    native("diff", "p.json", "p.json", **capped())
    assert max(path.stat().st_size for path in native.folder.iterdir()) < 200_000


@pytest.mark.parametrize("name", ["g.json", "d.json"])
def test_huge_numbers_cost_nothing_in_a_simulation(native, capped, name):
    native.write(name, HUGE[name])
    native.write("top.json", '{"devices": 131072, "devices_per_node": 131072}')
    files = ("-o", "s.json", "-o", "s.trace.json", "--html", "s.html")
    native("simulate", name, "--topology", "top.json", *files, "--threads", 2, **capped())
    assert max(path.stat().st_size for path in native.folder.iterdir()) < 200_000


@pytest.mark.parametrize(
    "arguments",
    [
        "simulate --data-parallel 2000000000",
        "simulate --stages 2000000000",
        "simulate --microbatches 2000000000",
        "simulate --topology top.json",
        "sweep --devices 2000000000",
        "sweep --topology top.json",
    ],
)
def test_too_many_devices_or_runs_are_refused(native, capped, arguments):
    native.write("top.json", '{"devices": 2000000000}')
    native.write("g.json", chain(*[{"shape": [4]}] * 3))
    assert "memory" not in native(*arguments.split(), "g.json", status=2, **capped()).stderr


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ("--microbatches 100001 --json", "10000000; pass --no-timeline"),
        ("--microbatches 500001 --json --no-timeline", "limit is 50000000"),
    ],
)
def test_too_many_runs_of_operators_are_refused(native, capped, flags, limit):
    native.write("g.json", chain(*[{"shape": [4]}] * 101))
    assert limit in native("simulate", "g.json", *flags.split(), status=2, **capped()).stderr


def test_replicas_that_all_differ_cannot_multiply_a_wide_graph(native, capped):
    weights = [f"w{at}" for at in range(5000)]
    tensors = [
        {"name": name + suffix, "shape": [at + 1], "role": role}
        for at, name in enumerate(weights)
        for suffix, role in [("", "weight"), (".grad", "gradient"), (".m", "optimizer_state")]
    ]
    gradients = [f"{name}.grad" for name in weights]
    ops = [
        {
            "type": "aten.f",
            "inputs": ["x", *weights],
            "outputs": ["y"],
            "attributes": {"module": "f"},
        },
        {"type": "G", "inputs": ["y"], "outputs": gradients, "attributes": {"phase": "backward"}},
    ]
    tensors += [{"name": name, "shape": [1]} for name in "xy"]
    function = {"tensors": tensors, "inputs": ["x"], "ops": ops}
    native.write("g.json", json.dumps({"functions": [function]}))
    flags = ("--data-parallel", 5000, "--shard", "optimizer", "--no-arenas")
    result = native("simulate", "g.json", *flags, **capped(1536))
    assert "given their stage's largest" in " ".join(result.stdout.split())
