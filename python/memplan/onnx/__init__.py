"""Read ONNX models, and write them back in a planned order.

Needs the ``onnx`` package, and neither the model's weights nor a runtime. See ``docs/onnx.md``.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping

import onnx

from memplan import InputError, Plan
from memplan._adapters import check_dims
from memplan._graph import Graph
from memplan.onnx._graph import to_graph
from memplan.onnx._model import load, parse
from memplan.onnx._resolve import resolve

__all__ = ["read", "rewrite"]

_Source = str | os.PathLike[str] | onnx.ModelProto


def read(model: _Source, *, dims: Mapping[str, int] | None = None) -> Graph:
    """Return the graph of a model file or a loaded model, for sizes up to those in ``dims``.

    A key of ``dims`` is a symbol of the model, or ``TENSOR.AXIS``. A tensor whose size is still
    unknown carries the reason, which planning then reports.

    Raises:
        InputError: The model is malformed, or cannot run with these dimensions.
    """
    with _opened(model) as proto:
        check_dims(dims or {})
        main = parse(proto)
        return to_graph(main, resolve(main, dims or {}))


def rewrite(model: _Source, plan: Plan) -> bytes:
    """Return the serialized model with its top-level nodes in the plan's order.

    Nothing else changes. External data is still referred to by its path from the model file.

    Raises:
        InputError: The plan's order is not one in which this model's nodes can run.
    """
    with _opened(model) as proto:
        nodes = sorted(parse(proto).nodes, key=lambda node: node.index)
        order = plan.functions[0].order if len(plan.functions) == 1 else ()
        if sorted(order) != list(range(len(nodes))):
            raise InputError(f"the plan is not for this model, which has {len(nodes)} nodes")
        pending = {name for node in nodes for name in node.outputs if name}
        for index in order:
            if not pending.isdisjoint(nodes[index].reads()):
                raise InputError(f"the plan runs {nodes[index]} before its inputs exist")
            pending.difference_update(nodes[index].outputs)
        result = onnx.ModelProto()
        result.CopyFrom(proto)
        del result.graph.node[:]
        result.graph.node.extend(proto.graph.node[index] for index in order)
        return bytes(result.SerializeToString())


@contextlib.contextmanager
def _opened(model: _Source) -> Iterator[onnx.ModelProto]:
    """Load the model if it is a file, and put the file's name before any error about it."""
    if isinstance(model, onnx.ModelProto):
        yield model
        return
    try:
        yield load(model)
    except InputError as error:
        raise InputError(f"{os.fspath(model)}: {error}") from None
