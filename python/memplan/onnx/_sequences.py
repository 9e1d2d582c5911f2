"""Sequences and optionals, which exporters use for lists of tensors and for None.

ONNX's inference knows one type for a whole sequence. Here each member keeps its own shape, and
the sequence's size is their sum.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from memplan.onnx._infer import Inference, invalid
from memplan.onnx._model import Node
from memplan.onnx._values import Value, either

_MAX_MEMBERS = 1 << 16

SEQUENCE_OPS = frozenset(
    {"SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt"}
    | {"SequenceLength", "SplitToSequence", "ConcatFromSequence"}
    | {"Optional", "OptionalGetElement", "OptionalHasElement"}
)


def infer_sequence(node: Node, inputs: Sequence[Value | None], inference: Inference) -> Value:
    """The node's one output; empty if nothing is known."""
    try:
        return _infer(node, [value for value in inputs if value is not None], inference)
    except (ArithmeticError, IndexError, TypeError):
        raise invalid(node, inputs, "an operand is missing or out of range") from None


def _sequence(items: Sequence[Value]) -> Value:
    members = tuple(item if item.data is None else item._replace(data=None) for item in items)
    return Value(items=members) if all(item.has_shape for item in members) else Value()


def _infer(node: Node, inputs: list[Value], inference: Inference) -> Value:
    match node.type:
        case "SequenceEmpty" | "SequenceConstruct":
            return _sequence(inputs)
        case "Optional" | "OptionalGetElement":
            return inputs[0] if inputs else _sequence([])
        case "OptionalHasElement":
            return Value(onnx.TensorProto.BOOL, ())
        case "SplitToSequence":
            return _split(node, inputs)
    items = inputs[0].items
    if node.type == "SequenceLength":
        return Value(onnx.TensorProto.INT64, (), None if items is None else np.array(len(items)))
    if items is None:
        return Value()
    if node.type == "ConcatFromSequence":
        return _concat(node, items, inference)
    return _edit(node, list(items), inputs[1:])


def _edit(node: Node, items: list[Value], operands: list[Value]) -> Value:
    added = [operands.pop(0)] if node.type == "SequenceInsert" else []
    position = operands[0].scalar() if operands else len(items) - (not added)
    if position is None:  # Any member may be anywhere, so each is bounded by them all.
        bound = (items + added)[0]
        for item in items + added:
            bound = either(bound, item)
        items, added, position = [bound] * len(items), [bound] * len(added), 0
    if node.type == "SequenceAt":
        return items[position]
    if added:
        items.insert(position, added[0])
    else:
        del items[position]
    return _sequence(items)


def _split(node: Node, inputs: list[Value]) -> Value:
    whole = inputs[0]
    split = inputs[1].data if len(inputs) > 1 else np.array(1)
    if not whole.has_shape or split is None:
        return Value()
    axis = range(len(whole.dims))[node.get("axis", 0)]
    before, length, after = whole.dims[:axis], whole.dims[axis], whole.dims[axis + 1 :]
    if split.ndim:
        sizes = [int(size) for size in split.ravel()]
    elif abs(length // int(split)) > _MAX_MEMBERS:
        return Value()
    else:
        sizes = [min(int(split), length - start) for start in range(0, length, int(split))]
    if len(inputs) == 1 and not node.get("keepdims", 1):
        return _sequence([Value(whole.dtype, before + after)] * len(sizes))
    parts = {size: Value(whole.dtype, (*before, size, *after)) for size in set(sizes)}
    return _sequence([parts[size] for size in sizes])


def _concat(node: Node, items: tuple[Value, ...], inference: Inference) -> Value:
    if node.get("new_axis", 0):
        shape = items[0].dims
        axis = range(len(shape) + 1)[node.get("axis")]
        return Value(items[0].dtype, (*shape[:axis], len(items), *shape[axis:]))
    attributes = {name: value for name, value in node.attributes.items() if name == "axis"}
    concat = dataclasses.replace(
        node, type="Concat", inputs=["member"] * len(items), attributes=attributes
    )
    return inference(concat, items)[0]
