"""Builds a Function from operators as they run on fake tensors.

Fake tensors have real storage identities, strides and offsets. So whether a result is a view, and
of what, is observed and never looked up: ``reshape`` is a view exactly when PyTorch makes it one.
"""

from __future__ import annotations

import collections
import dataclasses
import shlex
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from memplan import InputError
from memplan._adapters import check_dims
from memplan._graph import Function, Graph, Operator, Role, Tensor, View
from memplan.torch._rules import ATEN_RULES

# These update their running statistics in training, though their schemas do not say so.
_BATCH_NORMS = frozenset({"aten.batch_norm", "aten.native_batch_norm", "aten.cudnn_batch_norm"})
_RECURRENT = frozenset({"aten.lstm", "aten.gru", "aten.mkldnn_rnn_layer", "aten._cudnn_rnn"})


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = [argument.name for argument in op._schema.arguments] if hasattr(op, "_schema") else []
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def type_of(op: Any) -> str:
    """An operator's name without its overload, such as "aten.add"."""
    return str(op.overloadpacket) if hasattr(op, "overloadpacket") else op.__name__


def flags(names: Sequence[str]) -> str:
    return " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in names)


class Recorder:
    def __init__(self, dims: Mapping[str, int]) -> None:
        check_dims(dims)
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
        self.function = Function()
        #: The list that operators are added to: the function's, or a region's.
        self.ops = self.function.ops
        self.notes: list[str] = []
        #: The tensors whose storage has been freed since this was last emptied.
        self.freed: list[str] = []
        #: Why a size first became unknown, and what to pass.
        self.unknown: str | None = None
        self._dims = dims
        self.unused_dims = dict.fromkeys(dims)
        self._tensors: dict[str, Tensor] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._written: list[Tensor] = []
        self._names = WeakIdKeyDictionary()
        # The first tensor on each live storage, by the storage's id, and where that one starts.
        self._roots: dict[int, tuple[Tensor, int]] = {}

    def graph(self) -> Graph:
        unused = [f'the model has no dimension "{name}"' for name in self.unused_dims]
        notes = self.notes + [f"{note}, so its binding has no effect" for note in unused]
        if any(op.type in _RECURRENT for op in self.function.ops):
            notes.append(
                "a fused recurrent kernel's workspace, which can be most of the peak, is unknown"
            )
        if any(op.type == "aten._safe_softmax" for op in self.function.ops):
            notes.append(
                "attention ran unfused, as it does on a CPU with dropout; a GPU's fused kernel "
                "keeps no scores, and can need far less"
            )
        return Graph([self.function], rules=ATEN_RULES, fold_constants=False, notes=notes)

    def dim(self, name: str) -> int | None:
        self.unused_dims.pop(name, None)
        return self._dims.get(name)

    def empty(self, like: Any, shape: Sequence[int] | None = None) -> Any:
        """A fake tensor laid out as `like` is. One on the meta device stands for one on the CPU."""
        device = "cpu" if like.device.type == "meta" else like.device
        with self.mode:
            if shape is None:
                return torch.empty_strided(
                    like.shape, like.stride(), dtype=like.dtype, device=device
                )
            return torch.empty(shape, dtype=like.dtype, device=device)

    def unique(self, name: str) -> str:
        candidate = name
        while candidate in self._tensors or self._counts[candidate]:
            candidate = f"{name}_{self._counts[name]}"
            self._counts[name] += 1
        self._counts[candidate] = max(self._counts[candidate], 1)
        return candidate

    def root(self, tensor: Any) -> Tensor:
        """The declaration that owns this tensor's bytes."""
        if id(tensor.untyped_storage()) not in self._roots:
            self.declare(tensor, self.unique("constant"), "weight")
        return self._roots[id(tensor.untyped_storage())][0]

    def entry(self, tensor: Any) -> Tensor:
        return self._tensors[self.name(tensor)]

    def live_roots(self) -> list[Tensor]:
        return [root for root, _ in self._roots.values()]

    def name(self, tensor: Any) -> str:
        # Autograd makes new handles on saved tensors without calling any operator.
        return self._names.get(tensor) or self.root(tensor).name

    def declare(
        self, tensor: Any, name: str, role: Role = "activation", dynamic: bool = False
    ) -> str:
        """Add a tensor under a name from `unique`. On a known storage, it is a view."""
        if tensor.layout != torch.strided:
            raise InputError(f'tensor "{name}" is sparse, so the data decides its size')
        storage = tensor.untyped_storage()
        entry = Tensor(name, str(tensor.dtype).removeprefix("torch."), role=role, dynamic=dynamic)
        numbers = (*tensor.shape, *tensor.stride(), tensor.storage_offset(), storage.nbytes())
        known = all(isinstance(number, int) for number in numbers)
        start = tensor.storage_offset() * tensor.element_size() if known else 0
        if known:
            entry.shape = tuple(tensor.shape)
        else:
            entry.unknown_reason = self.unknown or "it depends on the data"
        if id(storage) in self._roots:
            root, root_start = self._roots[id(storage)]
            strides = () if not known or tensor.is_contiguous() else tuple(tensor.stride())
            entry.view = View(root.name, max(start - root_start, 0), strides)
        else:
            root = entry
            self._roots[id(storage)] = (entry, start)
            weakref.finalize(storage, self._free, id(storage))
        # A storage may be larger than its tensor, and `resize_` may enlarge it later.
        if known and root.shape is not None and storage.nbytes() != _size(root):
            root.bytes = max(root.bytes or 0, storage.nbytes())
        self._names[tensor] = name
        self._tensors[name] = entry
        return self.function.add_tensor(entry)

    def mark_buffers(self, parameters: Collection[str]) -> None:
        """Tell the buffers from the parameters. One that was written to becomes state."""
        for root in self._written:
            if root.role == "weight" and root.name not in parameters:
                root.role = "state"
        weights = {name for name, entry in self._tensors.items() if entry.role == "weight"}
        buffers = weights.difference(parameters)
        for op in self.function.ops if buffers else ():
            if positions := [i for i, name in enumerate(op.inputs) if name in buffers]:
                op.attributes = {**(op.attributes or {}), "buffers": positions}

    def rename(self, names: Mapping[str, str]) -> None:
        """Rename intermediate tensors of a finished function that has no regions."""
        for entry in self.function.tensors:
            entry.name = names.get(entry.name, entry.name)
            if entry.view is not None and entry.view.base in names:
                entry.view = dataclasses.replace(entry.view, base=names[entry.view.base])
        for op in self.function.ops:
            op.inputs, op.outputs, op.mutates = (
                [names.get(name, name) for name in listed]
                for listed in (op.inputs, op.outputs, op.mutates)
            )

    def _free(self, storage_id: int) -> None:
        root, _ = self._roots.pop(storage_id)
        if root.role not in {"weight", "state", "optimizer_state"}:
            self.freed.append(root.name)

    def bound(self, name: str, value: Any) -> Any:
        """Replace the sizes that only data decides by those that the user gave for them."""
        if isinstance(value, torch.SymInt):
            sizes, names = [value], [name]
        elif isinstance(value, torch.Tensor):
            sizes, names = list(value.shape), [f"{name}.{axis}" for axis in range(value.dim())]
        else:
            return value
        open_axes = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
        for axis in open_axes:
            sizes[axis] = self.dim(names[axis])
        unbound = [names[axis] for axis in open_axes if sizes[axis] is None]
        if unbound and self.unknown is None:
            self.unknown = f'"{name}" depends on the data; pass {flags(unbound)}'
        if unbound or not open_axes:
            return value
        return self.empty(value, sizes) if isinstance(value, torch.Tensor) else sizes[0]

    def add(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Mapping[str, Any],
        *,
        dynamic: bool = False,
    ) -> Operator:
        """Append an operator that has just run. `results` are what it returned, by name."""
        operands = tensors_in((args, kwargs))
        operator = Operator(type_of(op), [self.name(tensor) for tensor in operands])
        given = named_arguments(op, args, kwargs)
        written = tensors_in([given.get(name) for name in _written(op, given)])
        if written:
            operator.mutates = [self.name(tensor) for tensor in written]
            self._written += map(self.root, written)
        if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
            operator.side_effects = _is_random(given)
        made = {name: value for name, value in results.items() if isinstance(value, torch.Tensor)}
        outputs: list[str] = []
        for name, tensor in made.items():
            root = self._roots.get(id(tensor.untyped_storage())) if not tensor.is_sparse else None
            # A kernel may return one new tensor twice, as an LSTM does for its two biases.
            if root is None or root[0].name not in made:
                outputs.append(self.declare(tensor, name, dynamic=dynamic))
        operator.outputs = outputs
        if made and self._tensors[operator.outputs[0]].view is None:
            _restrict_sharing(operator, operands, made[operator.outputs[0]], given)
        self.ops.append(operator)
        return operator


def _size(root: Tensor) -> int:
    if root.bytes is not None:
        return root.bytes
    return torch.Size(root.shape).numel() * getattr(torch, root.dtype).itemsize


def _written(op: Any, given: Mapping[str, Any]) -> list[str]:
    if type_of(op) in _BATCH_NORMS and given.get("training"):
        return ["running_mean", "running_var"]
    arguments = op._schema.arguments if hasattr(op, "_schema") else ()
    return [a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write]


def _is_random(given: Mapping[str, Any]) -> bool:
    """Whether an operator that can draw random numbers does so with these arguments."""
    attention = "query" in given
    return bool(given.get("dropout_p") if attention else given.get("train", True))


def _layout(tensor: Any) -> list[tuple[int, int]]:
    return [(n, stride) for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if n != 1]


def _restrict_sharing(
    operator: Operator, operands: list[Any], result: Any, given: Mapping[str, Any]
) -> None:
    """The planner takes tensors to be row-major, so rule out what other layouts would break."""
    tensors = [*operands, result]
    if not all(isinstance(size, int) for tensor in tensors for size in tensor.shape):
        operator.rule = "none"
    elif operator.type in ATEN_RULES and ATEN_RULES[operator.type].reuse == "concat":
        if all(tensor.is_contiguous() and tensor.dtype == result.dtype for tensor in tensors):
            operator.attributes = {"axis": given.get("dim", 0)}
    elif not all(tensor.is_contiguous() for tensor in tensors):
        alike = [tensor for tensor in operands if tensor.numel() == result.numel()]
        if any(_layout(tensor) != _layout(result) for tensor in alike):
            operator.rule = "none"
