"""Has the planner choose an operator order and in-place outputs for one graph, and applies them.

The planner sees one operator for each node that does work, and one tensor for each spec that owns
bytes. The other nodes go where they lengthen no lifetime: a `getitem` right after its tuple, and
allocations and views right before their first user.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from executorch.exir import memory
from executorch.exir.memory_planning import get_node_tensor_specs
from executorch.exir.tensor import TensorSpec
from torch.fx import GraphModule, Node

from memplan._adapters import search
from memplan._graph import Function, Graph, Operator, Rule, Tensor
from memplan.executorch import _blocks, _kernels, _liveness, _nodes


@dataclass(frozen=True)
class Scope:
    """One graph, and what its surroundings say about its tensors."""

    module: GraphModule
    #: The specs that the arenas hold. The others are weights or belong to a caller.
    planned: set[TensorSpec]
    state: set[TensorSpec]
    #: The bytes that each control-flow node's regions need while it runs.
    region_bytes: Mapping[Node, int]


def schedule(scope: Scope, options: Mapping[str, Any]) -> int:
    """Rewrites the graph, given the options for memplan.plan(). Returns its arenas' bytes."""
    translation = _Translation(scope)
    graph = Graph([translation.function], rules={}, fold_constants=False)
    plan = search(graph, **options).functions[0]

    specs = {name: spec for spec, name in translation.names.items()}
    for tensor in plan.tensors:
        if tensor.reuses:
            specs[tensor.name].inplace_base = specs[tensor.reuses]
    _arrange(scope.module, [translation.steps[index] for index in plan.order])
    return plan.arena_bytes


def _floats(node: Node) -> bool:
    return bool(node.users) and (
        node.op == "get_attr" or node.target in (memory.alloc, memory.view)
    )


def _is_step(node: Node) -> bool:
    passive = node.op in ("placeholder", "output") or node.target is operator.getitem
    return not passive and not _floats(node)


def _arrange(module: GraphModule, steps: Iterable[Node]) -> None:
    order: dict[Node, None] = {}

    def add_inputs(node: Node) -> None:
        for argument in sorted(node.all_input_nodes, key=_nodes.is_alloc):
            if _floats(argument) and argument not in order:
                add(argument)

    def add(node: Node) -> None:
        add_inputs(node)
        order[node] = None
        for user in node.users:
            if user.target is operator.getitem:
                add(user)

    output = module.graph.output_node()
    for step in steps:
        add(step)
    add_inputs(output)
    for node in order:
        output.prepend(node)
    module.graph.lint()


class _Translation:
    def __init__(self, scope: Scope) -> None:
        self.function = Function()
        self.names: dict[TensorSpec, str] = {}
        self.steps = [node for node in scope.module.graph.nodes if _is_step(node)]
        self._scope = scope
        self._index = {node: index for index, node in enumerate(self.steps)}
        self._references = _liveness.references(scope.module)
        # What a conditional returns may be in use under another name.
        self._kept = {holder for holder, _ in self._references}
        for node in self.steps:
            self._kept.update(_kernels.modified_specs(scope.module, node))

        for node in scope.module.graph.find_nodes(op="placeholder"):
            for spec in get_node_tensor_specs(node):
                name = self._declare(spec)
                if spec not in scope.state:
                    self.function.inputs.append(name)
        for node in self.steps:
            self.function.ops.append(self._operator(node))
        self.function.outputs = self._read(scope.module.graph.output_node().all_input_nodes)

    def _declare(self, spec: TensorSpec) -> str:
        planned = spec in self._scope.planned
        self.names[spec] = name = str(len(self.names))
        return self.function.add_tensor(
            Tensor(
                name,
                "uint8",
                [int(spec.nbytes()) if planned else 0],
                role="state" if spec in self._scope.state else "activation",
                external=not planned,
                pool=_pool(spec),
            )
        )

    def _read(self, arguments: Iterable[Node]) -> list[str]:
        """The names of the known tensors whose bytes these values may lie in."""
        specs = [spec for argument in arguments for spec in _nodes.storage(argument)]
        roots = {_nodes.root_of(s)[0] for s in _liveness.reachable(specs, self._references)}
        return sorted((self.names[root] for root in roots if root in self.names), key=int)

    def _operator(self, node: Node) -> Operator:
        module = self._scope.module
        opaque = _kernels.is_opaque(module, node)
        inputs = self._read(node.all_input_nodes)
        modified = _liveness.reachable(_kernels.modified_specs(module, node), self._references)
        if opaque:
            modified.update(spec for spec in self._scope.state if self.names[spec] in inputs)
        mutates = sorted((self.names[spec] for spec in modified if spec in self.names), key=int)

        results = [] if _nodes.lenders(node) else list(get_node_tensor_specs(node))
        results += (
            s for a in node.all_input_nodes if _nodes.is_alloc(a) for s in _nodes.storage(a)
        )
        outputs = []
        for spec in results:
            root = _nodes.root_of(spec)[0]
            if root is not spec and root not in self.names:
                raise _nodes.NotUnderstoodError(f'"{node.name}" lies inside a later tensor')
            if root not in self.names:
                outputs.append(self._declare(spec))
        if not outputs:  # The planner takes an operator without outputs for a side effect.
            outputs = [self.function.add_tensor(Tensor(f"{node.name}:done", "uint8", [0]))]

        step = Operator(
            _kernels.name_of(node) or node.name,
            list(dict.fromkeys(inputs + mutates)),
            outputs,
            name=node.name,
            mutates=mutates,
            side_effects=opaque,
            after=sorted(self._predecessors(node)),
            scratch_bytes=self._scope.region_bytes.get(node),
        )
        victims = [step.inputs.index(name) for name in self._victims(node)]
        return replace(step, rule=Rule("inplace", victims)) if victims else step

    def _predecessors(self, node: Node) -> set[int]:
        """The steps that compute the node's arguments, sizes and flags included."""
        found = set()
        for argument in node.all_input_nodes:
            found |= {self._index[argument]} if _is_step(argument) else self._predecessors(argument)
        return found

    def _victims(self, node: Node) -> list[str]:
        """The names of the tensors that the node's first output may overwrite, if they die."""
        arguments = _kernels.overwritable(node)
        if not arguments:
            return []
        result = get_node_tensor_specs(node)[0]
        others = self._read(a for a in node.all_input_nodes if a not in arguments)
        return [
            self.names[spec]
            for spec in dict.fromkeys(s for a in arguments for s in _nodes.storage(a))
            if self._is_free(spec) and self._is_free(result)
            if self.names[spec] not in others and _pool(spec) == _pool(result)
            if spec.nbytes() == result.nbytes()
        ]

    def _is_free(self, spec: TensorSpec) -> bool:
        return (
            spec in self._scope.planned
            and spec not in self._scope.state
            and spec not in self._kept
            and _nodes.base_of(spec)[0] is None
        )


def _pool(spec: TensorSpec) -> str:
    return f"{spec.device.name}:{spec.device_index}:{_blocks.arena_of(spec)}"
