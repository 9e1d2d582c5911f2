"""Groups the specs that must share an address, and places the groups with the planner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from executorch.exir.memory_planning import MemoryAlgoResult, SpecAllocResult
from executorch.exir.tensor import TensorSpec

import memplan
from memplan._adapters import search
from memplan.executorch._liveness import Liveness
from memplan.executorch._nodes import NotUnderstoodError, base_of, root_of


@dataclass(slots=True, eq=False)
class Block:
    """One buffer of the problem: a spec, and the specs that lie inside it at fixed offsets."""

    members: list[tuple[TensorSpec, int]]
    arena: int
    lower: int
    upper: int
    size: int
    #: The size before the method's alignment was applied, by which ExecuTorch's greedy sorts.
    rank: int

    def cover(self, lower: int, upper: int) -> None:
        self.lower = min(self.lower, lower)
        self.upper = max(self.upper, upper)


@dataclass(frozen=True)
class Arenas:
    alignment: int
    #: The bytes at the start of each arena that are taken already, indexed by `mem_id`.
    prefix: Sequence[int]
    padding: int
    whole_objects: bool


def arena_of(spec: TensorSpec) -> int:
    arena: int = 1 if spec.mem_id is None else spec.mem_id
    if arena < 1:
        raise NotUnderstoodError(f"a tensor has mem_id {arena}")
    return arena


def group(specs: Sequence[TensorSpec], live: Liveness, alignment: int) -> list[Block]:
    """Realigns the specs, and returns blocks that hold each of them once."""
    blocks: dict[TensorSpec, Block] = {}
    aliases = []
    for spec in specs:
        size = rank = spec.allocated_memory
        if spec.alignment != alignment:
            size = spec.realign(alignment)
        if base_of(spec)[0] is None:
            lower, upper = live.spans[spec]
            blocks[spec] = Block([(spec, 0)], arena_of(spec), lower, upper, int(size), rank)
        else:
            aliases.append(spec)

    for alias in aliases:
        root, offset = root_of(alias)
        if root not in blocks:
            raise NotUnderstoodError("a tensor aliases one that is not planned")
        _check_fit(alias, alignment)
        blocks[root].members.append((alias, offset))
        blocks[root].cover(*live.spans[alias])

    _join_branch_results(blocks, live.results)
    return list(blocks.values())


def _join_branch_results(
    blocks: dict[TensorSpec, Block], results: Sequence[tuple[TensorSpec, TensorSpec]]
) -> None:
    """Gives one address to a conditional's result and to what each branch returns for it.

    Nothing writes the result's own bytes, and only one branch runs, so none disturbs another.
    """
    hosts: dict[tuple[TensorSpec, int], Block] = {}
    joined = set()
    for result, returned in results:
        root = root_of(returned)[0]
        if root not in blocks or root in joined:  # An operand, or a tensor that is returned twice.
            continue
        joined.add(root)
        guest, own = blocks[root], blocks.get(result)
        host = own if own and own.arena == guest.arena else guest
        host = hosts.setdefault((result, guest.arena), host)
        if host is not guest:
            host.members += blocks.pop(root).members
            host.cover(guest.lower, guest.upper)
            host.size = max(host.size, guest.size)


def _check_fit(alias: TensorSpec, alignment: int) -> None:
    base, offset = base_of(alias)
    assert base is not None
    if offset % alignment or not 0 <= offset <= base.allocated_memory - alias.allocated_memory:
        raise NotUnderstoodError(
            f"an alias of {alias.allocated_memory} bytes at offset {offset} is misaligned or "
            f"outside its base of {base.allocated_memory} bytes"
        )


def place(
    blocks: Sequence[Block],
    arenas: Arenas,
    options: Mapping[str, Any],
    names: Mapping[TensorSpec, str] | None = None,
) -> tuple[MemoryAlgoResult, memplan.Plan]:
    """Plans the blocks. In the plan, a pool's name is its `mem_id`."""
    # Greedy takes the later of two equal sizes first. In this order the suite's copy of it meets
    # the blocks as the real one would, so the suite cannot do worse.
    blocks = sorted(blocks, key=lambda block: block.rank)
    used = sorted({block.arena for block in blocks})
    bufsizes = list(arenas.prefix)
    bufsizes += [0] * (max([1, *used]) + 1 - len(bufsizes))
    while len(bufsizes) - 1 > max([1, *used]) and bufsizes[-1] == 0:
        bufsizes.pop()  # The members of a suite must agree on the length.

    pools = [
        memplan.Pool(
            str(arena),
            base=bufsizes[arena],
            padding=arenas.padding,
            whole_objects=arenas.whole_objects,
        )
        for arena in used
    ]
    buffers = [
        memplan.Buffer(
            names[block.members[0][0]] if names else str(index),
            block.lower,
            block.upper,
            block.size,
            alignment=arenas.alignment,
            pool=str(block.arena),
        )
        for index, block in enumerate(blocks)
    ]
    plan = search(memplan.Problem(buffers, pools=pools), **options)

    for pool in plan.pools:
        if used:
            bufsizes[int(pool.name)] = pool.bytes
    results = {}
    for block, placement in zip(blocks, plan.buffers, strict=True):
        # The Verifier wants one id for all tensors that ever share bytes: 0 for all will do.
        object_id = placement.object or 0
        for spec, offset in block.members:
            results[spec] = SpecAllocResult(block.arena, object_id, placement.offset + offset)
    return MemoryAlgoResult(results, bufsizes), plan
