"""Applies the user's bindings to dimensions that the model leaves open.

A dimension is bound by its symbol or, where it has none, as TENSOR.AXIS. A symbol such as
"past + seq" needs no binding of its own once its parts have one.
"""

from __future__ import annotations

import ast
import operator
import shlex
from collections.abc import Callable, Mapping

import onnx

from memplan.onnx._model import tensor_type
from memplan.onnx._values import Value

_MAX_FORMULA_CHARS = 200
_OPERATIONS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    "min": min,
    "Min": min,
    "max": max,
    "Max": max,
}


def flags(names: list[str]) -> str:
    return " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in dict.fromkeys(names))


class Bindings:
    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values
        #: The bindings that some dimension took, in order of first use.
        self.used: dict[str, int] = {}
        self._input_symbols: set[str] = set()

    def get(self, name: str) -> int | None:
        value = self._values.get(name)
        if value is not None:
            self.used[name] = value
        return value

    def inputs(self, names: list[str], declared: Mapping[str, onnx.TypeProto]) -> list[Value]:
        """The values of the model's inputs."""
        tensors = [tensor_type(declared.get(name)) for name in names]
        self._input_symbols = {dim.dim_param for tensor in tensors for dim in tensor.shape.dim}
        filled = [
            self._fill(name, Value(), tensor, trusted=True)
            for name, tensor in zip(names, tensors, strict=True)
        ]
        remedy = flags([symbol for _, unbound in filled for symbol in unbound])
        return [
            _explained(
                value,
                f'input "{name}" has unbound dimension "{unbound[0]}"; pass {remedy}'
                if unbound
                else f'the model does not declare input "{name}" as a tensor of known rank',
            )
            for name, (value, unbound) in zip(names, filled, strict=True)
        ]

    def complete(
        self, name: str, value: Value, declared: onnx.TypeProto | None, why: str, *, trusted: bool
    ) -> Value:
        """Fill in what inference left open, or record `why` it is open and what to pass.

        `trusted` is false where the size depends on data. There a declared number, or a symbol of
        the inputs, tells only what one run produced while the model was exported.
        """
        value, unbound = self._fill(name, value, tensor_type(declared), trusted=trusted)
        if unbound:
            return value._replace(cause=f"{why}; pass {flags(unbound)}")
        return _explained(value, why)

    def _fill(
        self, name: str, value: Value, declared: onnx.TypeProto.Tensor, *, trusted: bool
    ) -> tuple[Value, list[str]]:
        value = value._replace(dtype=value.dtype or declared.elem_type)
        dims = list(declared.shape.dim)
        if value.shape is None and not declared.HasField("shape"):
            # With no rank known, the axes that the user binds are the whole shape.
            while f"{name}.{len(dims)}" in self._values:
                dims.append(onnx.TensorShapeProto.Dimension())
            if not dims:
                return value, []
        shape = list((None,) * len(dims) if value.shape is None else value.shape)
        if len(dims) != len(shape):
            dims = [onnx.TensorShapeProto.Dimension()] * len(shape)
        unbound = []
        varies = value.varies
        for axis, dim in enumerate(dims):
            if shape[axis] is not None:
                continue
            if trusted and dim.HasField("dim_value") and dim.dim_value >= 0:
                shape[axis] = dim.dim_value
                continue
            symbol = str(dim.dim_param)
            if symbol == "?" or (not trusted and symbol in self._input_symbols):
                symbol = ""
            size = self.get(f"{name}.{axis}")
            if size is None and symbol:
                size = self._symbol(symbol)
            if size is None:
                unbound += self._unbound_parts(symbol) or [symbol or f"{name}.{axis}"]
            shape[axis] = size
            # An input bound to 1 has no smaller size, but data can select nothing at all.
            varies = varies or size != 1 or not trusted
        return value._replace(shape=tuple(shape), varies=varies), unbound

    def _symbol(self, symbol: str) -> int | None:
        size = self.get(symbol)
        formula = _formula(symbol) if size is None else None
        if formula is None:
            return size
        try:
            size = self._evaluate(formula)
        except (KeyError, TypeError, ZeroDivisionError):
            return None
        return size if size >= 0 else None

    def _evaluate(self, term: ast.expr) -> int:
        match term:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                self.get(name)
                return self._values[name]
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATIONS[type(op)](self._evaluate(left), self._evaluate(right))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return _OPERATIONS[name](*map(self._evaluate, arguments))
        raise KeyError(term)

    def _unbound_parts(self, symbol: str) -> list[str]:
        formula = _formula(symbol)
        if not isinstance(formula, ast.BinOp) or not any(sign in symbol for sign in " +*/"):
            return []  # A symbol such as "batch-size" is one name.
        names = [term.id for term in ast.walk(formula) if isinstance(term, ast.Name)]
        return [name for name in names if name not in _OPERATIONS and name not in self._values]


def _explained(value: Value, why: str) -> Value:
    if value.shape_bytes is not None:
        return value
    if value.dtype == onnx.TensorProto.STRING:
        why = "strings have no fixed size"
    return value._replace(cause=why)


def _formula(symbol: str) -> ast.expr | None:
    """Parse a symbol as arithmetic. Nothing in it is ever executed."""
    if len(symbol) > _MAX_FORMULA_CHARS:
        return None
    try:
        return ast.parse(symbol, mode="eval").body
    except (SyntaxError, ValueError):
        return None
