"""Reads an exported program by running its graph on fake tensors of the bound sizes.

Each node but `getitem` becomes one operator, and tensors keep their nodes' names. The metadata in
the program would give the shapes, but a saved program no longer says which results are views.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils import _pytree as pytree

from memplan import InputError
from memplan._graph import Graph, Operator, Region
from memplan.torch._archive import Program
from memplan.torch._recorder import Recorder, tensors_in, type_of
from memplan.torch._symbols import bind_symbols, evaluate
from memplan.torch._workspace import Meter

_CONTROL_FLOW = frozenset(
    {"cond", "while_loop", "map_impl", "scan", "wrap_with_set_grad_enabled", "wrap_with_autocast"}
)


def read_program(program: Program, dims: Mapping[str, int]) -> Graph:
    recorder = Recorder(dims)
    nodes = program.module.graph.find_nodes(op="placeholder")
    examples = {node.name: node.meta.get("val") for node in nodes}
    symbols = bind_symbols(examples, program.ranges, recorder)
    specs = program.signature.input_specs
    # A functional program returns the new value of a buffer where another would write to it.
    updated = {s.target for s in program.signature.output_specs if s.kind != OutputKind.USER_OUTPUT}
    arguments = []
    for node, spec in zip(nodes, specs, strict=True):
        example = examples[node.name]
        if not isinstance(example, torch.Tensor):
            arguments.append(evaluate(example, symbols))
            continue
        dynamic = has_free_symbols(example)
        value = recorder.empty(
            example, [evaluate(n, symbols) for n in example.shape] if dynamic else None
        )
        arguments.append(value)
        if spec.kind == InputKind.USER_INPUT:
            name = recorder.declare(value, recorder.unique(node.name), dynamic=dynamic)
            recorder.function.inputs.append(name)
        elif spec.kind == InputKind.BUFFER and spec.target in updated:
            recorder.declare(value, recorder.unique(node.name), "state")
        elif node.users:  # Of tied weights, one is used and the others are only listed.
            recorder.declare(value, recorder.unique(node.name), "weight")
    with recorder.mode, torch.no_grad():
        results = _Interpreter(recorder).run(program.module, arguments, "")
    recorder.function.outputs = list(dict.fromkeys(map(recorder.name, tensors_in(results))))
    kinds = zip(nodes, specs, strict=True)
    recorder.mark_buffers({node.name for node, spec in kinds if spec.kind == InputKind.PARAMETER})
    return recorder.graph()


class _Interpreter:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def run(self, module: Any, arguments: Sequence[Any], prefix: str) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            elif node.op == "call_function":
                values[node] = self._call(node, args, kwargs, prefix)
        raise InputError("the program has no output")

    def _call(self, node: Any, args: Any, kwargs: Mapping[str, Any], prefix: str) -> Any:
        recorder = self._recorder
        name = prefix + node.name
        regions: list[Region] = []
        meter = Meter()
        try:
            if type_of(node.target) in _CONTROL_FLOW:
                result = self._control_flow(type_of(node.target), args, f"{name}/", regions)
            elif isinstance(node.target, torch._ops.OpOverload):
                with meter:
                    result = node.target(*args, **kwargs)
            else:
                result = node.target(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:  # Each operator's shape function raises what it likes.
            reason = recorder.unknown or str(error).strip().split("\n")[0]
            raise InputError(
                f'node "{name}" ({type_of(node.target)}) cannot run: {reason}'
            ) from error
        workspace = meter.workspace
        several = isinstance(result, tuple | list)
        leaves = list(result) if several else [result]
        taken = {user.args[1]: user.name for user in node.users if user.target is operator.getitem}
        names = [prefix + taken.get(at, f"{node.name}.{at}") for at in range(len(leaves))]
        names = [recorder.unique(each) for each in (names if several else [name])]
        leaves = list(map(recorder.bound, names, leaves))
        results = dict(zip(names, leaves, strict=True))
        examples = tensors_in(node.meta.get("val"))
        added = recorder.add(node.target, args, kwargs, results, dynamic=has_free_symbols(examples))
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        if modules:
            added.attributes = {**(added.attributes or {}), "module": modules[-1]}
        self._describe(added, name, regions, workspace, args)
        return leaves if several else leaves[0]

    def _describe(
        self, added: Operator, name: str, regions: list[Region], workspace: int, args: Any
    ) -> None:
        added.name = name
        added.scratch_bytes = workspace or None
        if regions:
            added.regions = regions
            added.loop = added.type in {"while_loop", "map_impl", "scan"}
        elif any(isinstance(arg, torch.fx.GraphModule) for arg in args):
            self._recorder.notes.append(f'the tensors inside "{name}" ({added.type}) are left out')

    def _control_flow(self, kind: str, args: Any, prefix: str, regions: list[Region]) -> Any:
        """Add the operator's regions to `regions`, and return new tensors for its results."""

        def region(label: str, module: Any, own: Sequence[Any], captured: Sequence[Any]) -> Any:
            regions.append(Region())
            return self._region(regions[-1], module, own, captured, f"{prefix}{label}/")

        if kind == "cond":
            _, first, second, operands = args
            pairs = zip(
                region("true", first, [], operands),
                region("false", second, [], operands),
                strict=True,
            )
            return [self._either(*pair) for pair in pairs]
        if kind == "while_loop":
            condition, body, carried, captured = args
            region("condition", condition, carried, captured)
            return [self._fresh(value) for value in region("body", body, carried, captured)]
        if kind in {"map_impl", "scan"}:
            body, carried, scanned, captured = args if kind == "scan" else (args[0], [], *args[1:])
            results = region("body", body, [*carried, *(x[0] for x in scanned)], captured)
            trips = scanned[0].shape[0]
            stacks = [self._recorder.empty(y, (trips, *y.shape)) for y in results[len(carried) :]]
            return [self._fresh(value) for value in results[: len(carried)]] + stacks
        autocast = kind == "wrap_with_autocast"
        body, *captured = args[4 if autocast else 1 :]
        with torch.autocast(*args[:4]) if autocast else contextlib.nullcontext():
            results = region("body", body, [], captured)
        return pytree.tree_map_only(torch.Tensor, self._fresh, results)

    def _region(
        self, region: Region, module: Any, own: Sequence[Any], captured: Sequence[Any], prefix: str
    ) -> list[Any]:
        """Fill in a region, which copies its `own` arguments and reads the rest in place."""
        recorder = self._recorder
        own = [self._fresh(value) for value in own]
        for node, value in zip(module.graph.find_nodes(op="placeholder"), own, strict=False):
            if isinstance(value, torch.Tensor):
                region.inputs.append(recorder.declare(value, recorder.unique(prefix + node.name)))
        outer, recorder.ops = recorder.ops, region.ops
        results = pytree.tree_leaves(self.run(module, [*own, *captured], prefix))
        recorder.ops = outer
        region.outputs = [recorder.name(tensor) for tensor in tensors_in(results)]
        return results

    def _fresh(self, value: Any) -> Any:
        """A copy of a value that crosses the edge of a region. A number may change there."""
        if isinstance(value, torch.Tensor):
            return torch.empty_like(value)
        return (
            self._recorder.mode.shape_env.create_unbacked_symint() if type(value) is int else value
        )

    def _either(self, first: Any, second: Any) -> Any:
        if isinstance(first, torch.Tensor) and first.shape != second.shape:
            return self._recorder.empty(first, list(map(torch.sym_max, first.shape, second.shape)))
        return first if type(first) is int and first == second else self._fresh(first)
