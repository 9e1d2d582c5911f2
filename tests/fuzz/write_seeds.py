"""Writes the seeds that are not typed by hand: plans, and small models from the tests' builders.

Run it in the integration environment, with `tests` on PYTHONPATH.
"""

from pathlib import Path

import torch
from executorch.exir import to_edge

import memplan
import memplan.tflite
from support import tflite_zoo
from support.executorch_tools import Function, lower
from support.onnx_random import random_model
from support.tflite_models import pack, unpack

SEEDS = Path(__file__).parent / "seeds"
LARGEST_SEED = 4500


def write(name, contents):
    if len(contents) <= LARGEST_SEED:
        (SEEDS / name).write_bytes(contents)


def write_plans():
    for source in ("table/every_column.csv", "graph/sharing.json"):
        plan = memplan.plan(SEEDS / source)
        write(f"problem/{Path(source).parent}_plan.json", plan.to_json().encode())


def without_weights(file):
    """Planning reads only the short constants."""
    model = unpack(file)
    for buffer in model.buffers:
        if buffer.data is not None and len(buffer.data) > 64:
            buffer.data = buffer.data[:4]
    return pack(model)


def write_tflite():
    for name, build in tflite_zoo.ZOO.items():
        write(f"tflite/{name}.tflite", without_weights(build()))
    for seed in range(3):
        write(f"tflite/random_{seed}.tflite", without_weights(tflite_zoo.random_network(seed)))
    plain = SEEDS / "tflite/branches.tflite"
    options = {"sharing": "overlap", "kernels": "reference", "reorder": True}
    planned = memplan.tflite.embed(plain, memplan.plan(plain, **options), **options)
    write("tflite/planned.tflite", planned.file)


def write_pte():
    def branching(x, state):
        state.add_(x)
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, [state])
        return torch.cat([y, x]).topk(2).values

    inputs = (torch.ones(2, 3),)
    model = Function(branching, state=torch.zeros(2, 3))
    write("pte/branching.pte", to_edge(torch.export.export(model, inputs)).to_executorch().buffer)
    delegated = lower(torch.nn.Linear(3, 2), inputs, xnnpack=True)
    write("pte/delegated.pte", delegated.to_executorch().buffer)


def write_onnx():
    for seed in range(8):
        model = random_model(seed, dynamic=seed % 2 == 1, steps=6)
        write(f"onnx/random_{seed}.onnx", model.SerializeToString())


if __name__ == "__main__":
    write_plans()
    write_tflite()
    write_pte()
    write_onnx()
