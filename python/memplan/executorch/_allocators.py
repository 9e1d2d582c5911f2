"""What ExecuTorch's runtime takes from its method and temporary allocators.

The figures follow `Method::init` on a 64-bit target, without ATen. A 32-bit target needs less.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from memplan.executorch._program import Call, Instruction, Kind, Method, Value

_POINTER = 8
_SPAN = 16
_EVALUE = 16
_TENSOR_IMPL = 64
_BOXED_LIST = 24
_CHAIN = 32
_DELEGATE = 56
_COMPILE_SPEC = 24
_NAMED_DATA = 48
#: A TensorMeta, and the longest dimension order.
_KERNEL_ARGUMENT = 24 + 16
#: A value and its index.
_TOPK_ELEMENT = 16

#: The operators of ExecuTorch's own kernel libraries, of which only topk allocates.
_KNOWN_NAMESPACES = ("aten", "dim_order_ops", "executorch_prim", "quantized_decomposed")


@dataclass(frozen=True)
class Figure:
    """An amount of memory, and how well the file determines it."""

    certainty: Literal["exact", "estimated", "unknown"]
    #: When the certainty is "unknown", only the part that is known.
    known_bytes: int
    note: str

    @property
    def bytes(self) -> int | None:
        return None if self.certainty == "unknown" else self.known_bytes


def method_memory(method: Method) -> Figure:
    """The structures that loading the method builds, and keeps."""
    total = 0
    for size, alignment in _method_allocations(method):
        total = -(-total // alignment) * alignment + size
    if method.delegates:
        backends = ", ".join(sorted({delegate.backend for delegate in method.delegates}))
        return Figure("unknown", total, f"the file does not say what {backends} keeps")
    return Figure("estimated", total, "for a 64-bit target; a 32-bit one needs less")


def _method_allocations(method: Method) -> Iterator[tuple[int, int]]:
    """The size and alignment of each allocation, in the runtime's order."""
    yield len(method.delegates) * _DELEGATE, _POINTER
    for delegate in method.delegates:
        yield delegate.compile_specs * _COMPILE_SPEC, _POINTER
    yield len(method.values) * _EVALUE, _POINTER
    yield len(method.inputs), 1
    yield sum(value.external for value in method.values) * _NAMED_DATA, _POINTER
    for value in method.values:
        yield from _value_allocations(value)
    yield len(method.chains) * _CHAIN, _POINTER
    for instruction in method.instructions:
        has_arguments = instruction.call in (Call.KERNEL, Call.DELEGATE)
        pointers = 1 + (len(instruction.arguments) if has_arguments else 0)
        yield pointers * _POINTER + (1 + len(instruction.scratch)) * _SPAN, _POINTER


def _value_allocations(value: Value) -> Iterator[tuple[int, int]]:
    count = len(value.items)
    if value.kind is Kind.TENSOR:
        if value.dynamic:  # Its sizes and dimension order cannot stay in the file.
            yield 4 * count, 4
            yield count, 1
        yield 4 * count, 4
        yield _TENSOR_IMPL, _POINTER
    elif value.kind in (Kind.INT_LIST, Kind.TENSOR_LIST):
        yield 2 * count * _POINTER + _BOXED_LIST, _POINTER
    elif value.kind is Kind.OPTIONAL_TENSOR_LIST:
        yield 3 * count * _POINTER + _BOXED_LIST, _POINTER
    elif value.kind in (Kind.STRING, Kind.DOUBLE_LIST, Kind.BOOL_LIST):
        yield _SPAN, _POINTER


def temporary_memory(method: Method) -> Figure:
    """The most that one instruction borrows, since the allocator is reset after each."""
    most = 0
    unknown = set()
    for instruction in method.instructions:
        if instruction.call is Call.DELEGATE:
            delegate = method.delegates[instruction.target]
            if delegate.temporary_bytes is None:
                unknown.add(delegate.backend)
            most = max(most, delegate.temporary_bytes or 0)
        elif instruction.call is Call.KERNEL:
            name = method.operators[instruction.target]
            if name.partition("::")[0] not in _KNOWN_NAMESPACES:
                unknown.add(name)
            # Looking up the kernel borrows this. If it cannot, it takes method memory for good.
            most = max(most, len(instruction.arguments) * _KERNEL_ARGUMENT)
            if name == "aten::topk":
                most = max(most, _topk_length(method, instruction) * _TOPK_ELEMENT)

    if unknown:
        names = ", ".join(sorted(unknown))
        return Figure("unknown", most, f"the file does not say what {names} borrows")
    if any(instruction.call is Call.KERNEL for instruction in method.instructions):
        return Figure("estimated", most, "for ExecuTorch's portable and optimized kernels")
    return Figure("exact", most, "delegate scratch" if most else "nothing borrows any")


def _topk_length(method: Method, instruction: Instruction) -> int:
    arguments = [method.values[index].items for index in instruction.arguments[:3]]
    try:
        shape, _, (axis,) = arguments
        return shape[axis]
    except (ValueError, IndexError):  # A scalar.
        return 1
