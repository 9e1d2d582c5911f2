"""Finds the size of every tensor, for given values of the model's dimensions.

One pass visits the nodes in order. At each, inference gives the outputs' shapes from the inputs'
shapes and known elements, and folding then gives the elements of small outputs, which later
shapes may depend on. Nothing is guessed: a size that only data decides is left unknown, with the
flag that supplies it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from memplan import InputError
from memplan.onnx._constants import SMALL_ELEMENTS, constant, constant_node
from memplan.onnx._control import Sizes, control_rule
from memplan.onnx._dims import Bindings
from memplan.onnx._fold import fold
from memplan.onnx._fused import infer_fused, is_fused
from memplan.onnx._hazards import hazard
from memplan.onnx._infer import Inference, schema_of
from memplan.onnx._model import Body, Node, check_rank
from memplan.onnx._sequences import SEQUENCE_OPS, infer_sequence
from memplan.onnx._values import Value, widen

# Work is counted in nodes visited, so that the result does not depend on the machine.
_UNROLL_WORK = 100_000
_FOLDED_BYTES = 256 << 20
_MAX_BYTES = 2**62
_MAX_MEMBERS = 1_000_000
# A loop's body is visited at least twice where sizes change, which nesting multiplies.
_MAX_VISITS = 16

_DATA_DEPENDENT = frozenset({"NonZero", "Unique", "Compress", "NonMaxSuppression"})


class Walk:
    """One pass over the model, for one binding of its dimensions."""

    def __init__(self, dims: Mapping[str, int], inference: Inference) -> None:
        self.bindings = Bindings(dims)
        #: What each node that could make a size shrink was given.
        self.hazards: list[object] = []
        self.work = 0
        self._inference = inference
        self._values: dict[str, Value] = {}
        self._folded_bytes = 0
        self._members = 0
        self._visited: set[Body] = set()
        self._allowed_work = 2 * _UNROLL_WORK

    def run_main(self, main: Body) -> Sizes:
        sizes = Sizes()
        self.run(main, self.bindings.inputs(main.inputs, main.declared), sizes)
        return sizes

    def can_unroll(self, nodes: int) -> bool:
        return self.work + nodes <= _UNROLL_WORK

    def run(self, body: Body, inputs: Sequence[Value], sizes: Sizes) -> list[Value]:
        self.work += 1 + len(body.nodes) + sum(len(value.items or ()) for value in inputs) // 16
        if body not in self._visited:
            self._visited.add(body)
            self._allowed_work += _MAX_VISITS * (1 + len(body.nodes))
        if self.work > self._allowed_work:
            raise InputError("its loops nest too deeply to follow, as their sizes keep changing")
        sizes.bodies.add(body)
        for name, value in zip(body.inputs, inputs, strict=True):
            self._define(name, value, sizes)
        for name, tensor in body.weights.items():
            self._define(name, constant(name, tensor), sizes)
        for node in body.nodes:
            operands = [self._values[name] if name else None for name in node.inputs]
            rule = control_rule(node)
            outputs = rule(self, node, operands, sizes) if rule else self._evaluate(node, operands)
            if any(value is not None and value.varies for value in operands):
                self._watch(node, operands, outputs, sizes)
            for name, value in zip(node.outputs, outputs, strict=True):
                if not name:
                    continue
                if value.shape_bytes is None and not value.reserve:
                    declared = body.declared.get(name)
                    self._define(name, self._complete(node, operands, name, value, declared), sizes)
                else:
                    self._define(name, value, sizes)
        return [self._values[name] for name in body.outputs]

    def _watch(
        self, node: Node, inputs: list[Value | None], outputs: list[Value], sizes: Sizes
    ) -> None:
        """Record what may be different about this node at another size."""
        numbers = hazard(node, inputs)
        if numbers is not None:
            self.hazards.append(numbers)
        for name, value in zip(node.inputs, inputs, strict=True):
            if value is not None and outputs and value.shape != outputs[0].shape:
                sizes.reshaped.add((node, name))

    def _define(self, name: str, value: Value, sizes: Sizes) -> None:
        check_rank(name, len(value.shape or ()))
        if value.items and name not in self._values:
            self._members += len(value.items)
            if self._members > _MAX_MEMBERS:
                raise InputError(f"its sequences hold more than {_MAX_MEMBERS} tensors, the limit")
        if (value.bytes or 0) > _MAX_BYTES or any((size or 0) < 0 for size in value.shape or ()):
            raise InputError(f'tensor "{name}" has an impossible shape, {list(value.shape or ())}')
        self._values[name] = value
        earlier = sizes.values.get(name)
        sizes.values[name] = value if earlier is None else widen(value, earlier)

    def _evaluate(self, node: Node, inputs: list[Value | None]) -> list[Value]:
        standard = not node.domain and len(node.outputs) == 1
        if standard and node.type == "Constant":
            return [constant_node(node)]
        if standard and node.type == "Identity" and inputs and inputs[0] is not None:
            return [inputs[0]]
        if standard and node.type in SEQUENCE_OPS:
            outputs = [infer_sequence(node, inputs, self._inference)]
        elif is_fused(node):
            outputs = infer_fused(node, inputs, self._inference)
        else:
            outputs = self._fold(node, inputs, self._inference(node, inputs))
        if any(value is not None and value.varies for value in inputs):
            return [value._replace(varies=True) for value in outputs]
        return outputs

    def _fold(self, node: Node, inputs: list[Value | None], outputs: list[Value]) -> list[Value]:
        spent = self._folded_bytes > _FOLDED_BYTES
        if spent and any(
            (value.bytes or 0) > SMALL_ELEMENTS or not value.has_shape for value in outputs
        ):
            return outputs
        folded = fold(node, inputs, outputs)
        size = sum(value.data.nbytes for value in folded if value.data is not None)
        if size > SMALL_ELEMENTS:
            self._folded_bytes += size
        return folded

    def _complete(
        self,
        node: Node,
        inputs: list[Value | None],
        name: str,
        value: Value,
        declared: onnx.TypeProto | None,
    ) -> Value:
        """Size an output that inference could not, or say why its size is unknown."""
        causes = (v.cause for v in (value, *inputs) if v is not None and v.cause is not None)
        cause = next(causes, None)
        if cause is not None:
            return value._replace(cause=cause)
        known = node.is_call or is_fused(node) or schema_of(node.domain, node.type, node.opset)
        why = f"it depends on the data that {node} reads"
        if not known:
            why = f'{node} is an unknown operator of domain "{node.domain or "ai.onnx"}"'
        elif any(v is not None and v.is_external for v in inputs[1:]):
            why = f"{node} may take its shape from external data, which is never opened"
        trusted = node.domain != "" or node.type not in _DATA_DEPENDENT
        return self.bindings.complete(name, value, declared, why, trusted=trusted)
