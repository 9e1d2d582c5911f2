"""The values of weights and of Constant nodes."""

from __future__ import annotations

import math

import numpy as np
import onnx

from memplan import InputError
from memplan.onnx._model import Node, check_rank
from memplan.onnx._values import DTYPE_BITS, Value

SMALL_ELEMENTS = 1024
#: The element types whose values are followed.
NUMPY_TYPES = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for name, code in onnx.TensorProto.DataType.items()
    if name in {"BOOL", "FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT32", "INT64"}
}


def constant(name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Value:
    """The value of a weight, with its elements if they are few and in the file itself."""
    dense = tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor
    check_rank(name, len(tensor.dims))
    value = Value(dense.data_type, tuple(tensor.dims))
    if value.dtype == onnx.TensorProto.STRING:
        return value._replace(reserve=sum(map(len, dense.string_data)) or 1)
    if value.dtype not in DTYPE_BITS:
        raise InputError(
            f'weight "{name}" has unknown element type {value.dtype}; try a newer onnx'
        )
    if dense.data_location == onnx.TensorProto.EXTERNAL:
        return value._replace(is_external=True)
    if (
        dense is not tensor
        or value.dtype not in NUMPY_TYPES
        or not 0 <= math.prod(value.dims) <= SMALL_ELEMENTS
    ):
        return value
    try:
        return value._replace(data=onnx.numpy_helper.to_array(dense))
    except ValueError:  # A model stripped of its weights keeps their shapes only.
        return value


def constant_node(node: Node) -> Value:
    for name in ("value", "sparse_value"):
        if name in node.attributes:
            return constant(node.outputs[0], node.get(name))
    for kind, dtype in (("int", np.int64), ("float", np.float32), ("string", np.object_)):
        for name in (f"value_{kind}", f"value_{kind}s"):
            if name in node.attributes:
                tensor = onnx.numpy_helper.from_array(np.array(node.get(name), dtype))
                return constant(node.outputs[0], tensor)
    raise InputError(f"{node} has no value")
