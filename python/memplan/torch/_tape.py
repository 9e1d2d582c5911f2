"""Hands each ATen operator that a module calls to the recorder.

Eager PyTorch frees a tensor when the last reference to it goes, which is often well after its last
use. The tape sees that moment, and marks it with a "Release" operator that reads the tensor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules import module as nn_module
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from memplan._graph import Operator
from memplan.torch._recorder import Recorder, tensors_in, type_of
from memplan.torch._workspace import fused_workspace


class Tape(TorchDispatchMode):
    def __init__(self, recorder: Recorder, module: Any, *, eager: bool) -> None:
        super().__init__()
        #: "forward", "loss", "backward" or "optimizer".
        self.phase = "forward"
        self._recorder = recorder
        self._eager = eager
        self._paths = {id(member): path for path, member in module.named_modules()}
        self._running = [""]
        self._stand_ins = WeakIdKeyDictionary()
        # The forward operator behind each of autograd's nodes, by the node's number.
        self._forward_ops: dict[int, int] = {}

    @contextlib.contextmanager
    def following_modules(self) -> Iterator[None]:
        """Use global hooks, since some layers choose other kernels if they have their own."""

        def enter(module: Any, _args: Any) -> None:
            if id(module) in self._paths:
                self._running.append(self._paths[id(module)])

        def leave(module: Any, _args: Any, _result: Any) -> None:
            if id(module) in self._paths:
                self._running.pop()

        with (
            nn_module.register_module_forward_pre_hook(enter),
            nn_module.register_module_forward_hook(leave, always_call=True),
        ):
            yield

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace in {"prim", "profiler"}:
            return op(*args, **kwargs)
        recorder = self._recorder
        self.release(recorder.freed)
        if any(tensor.is_meta for tensor in tensors_in((args, kwargs))):
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._off_meta, (args, kwargs))
        leaves, structure = pytree.tree_flatten(op(*args, **kwargs))
        stem = type_of(op).partition(".")[2].strip("_")
        names = [recorder.unique(stem) for _ in leaves]
        leaves = list(map(recorder.bound, names, leaves))
        origin = self._origin()
        operator = recorder.add(op, args, kwargs, dict(zip(names, leaves, strict=True)))
        operator.name = names[0] if names else stem
        operator.attributes = {**(operator.attributes or {}), **origin} or None
        operator.scratch_bytes = fused_workspace(op, args, kwargs, leaves) or None
        return pytree.tree_unflatten(leaves, structure)

    def _off_meta(self, tensor: Any) -> Any:
        """A stand-in for a meta tensor from elsewhere, such as the targets that a loss captures."""
        if tensor.is_meta and tensor not in self._stand_ins:
            self._stand_ins[tensor] = self._recorder.empty(tensor)
        return self._stand_ins.get(tensor, tensor)

    def _origin(self) -> dict[str, int | str]:
        """Where the next operator comes from, which the simulator needs to split a model up."""
        if self.phase in {"forward", "loss"}:
            number = torch.autograd._get_sequence_nr() - 1
            self._forward_ops.setdefault(number, len(self._recorder.ops))
        if self.phase == "forward":
            return {"module": self._running[-1]} if self._running[-1] else {}
        node = torch._C._current_autograd_node()
        forward = None if node is None else self._forward_ops.get(node._sequence_nr())
        return {"phase": self.phase} | ({} if forward is None else {"forward": forward})

    def release(self, names: list[str]) -> None:
        """Keep these tensors alive up to now, and empty the list."""
        ops = self._recorder.ops
        used = {*ops[-1].inputs, *ops[-1].outputs} if ops else set()
        held = [name for name in names if name not in used]
        names.clear()
        if held and self._eager:
            phase = None if self.phase == "forward" else {"phase": self.phase}
            ops.append(Operator("Release", held, attributes=phase))
