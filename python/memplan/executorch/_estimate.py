"""The memory that each method of a `.pte` file needs."""

from __future__ import annotations

import json
import mmap
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import memplan
from memplan._problem import to_bytes
from memplan.executorch import _allocators, _tensors
from memplan.executorch._allocators import Figure
from memplan.executorch._flatbuffer import MalformedError, Source
from memplan.executorch._program import Call, Method, read_methods


@dataclass(frozen=True)
class PlannedBuffer:
    mem_id: int
    device: str
    bytes: int


@dataclass(frozen=True)
class DelegateEstimate:
    backend: str
    calls: int
    #: Its compiled form in the file.
    data_bytes: int
    #: What it borrows from temporary memory; None if the file does not say.
    scratch_bytes: int | None


@dataclass(frozen=True)
class MethodEstimate:
    name: str
    unplanned_bytes: int
    peak_live_bytes: int
    planned_buffers: tuple[PlannedBuffer, ...]
    delegates: tuple[DelegateEstimate, ...]
    method_memory: Figure
    temporary_memory: Figure

    @property
    def planned_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.planned_buffers)

    @property
    def needed_bytes(self) -> int:
        """Planned, method and temporary memory, as far as each is known."""
        allocators = self.method_memory.known_bytes + self.temporary_memory.known_bytes
        return self.planned_bytes + allocators

    @property
    def complete(self) -> bool:
        return None not in (self.method_memory.bytes, self.temporary_memory.bytes)


@dataclass(frozen=True)
class ProgramEstimate:
    """The figures of every method. `str()` gives the command's report."""

    functions: tuple[MethodEstimate, ...]
    capacity: int | None

    @property
    def needed_bytes(self) -> int:
        """What the largest method needs, when one is loaded at a time."""
        return max((method.needed_bytes for method in self.functions), default=0)

    @property
    def complete(self) -> bool:
        return all(method.complete for method in self.functions)

    @property
    def excess_bytes(self) -> int:
        return 0 if self.capacity is None else max(0, self.needed_bytes - self.capacity)

    @property
    def fits(self) -> bool:
        """False if the known needs alone are above the capacity."""
        return self.excess_bytes == 0

    def to_json(self) -> str:
        document = {
            "format": "memplan.estimate",
            "version": 1,
            "planned_bytes": max((method.planned_bytes for method in self.functions), default=0),
            "needed_bytes": self.needed_bytes,
            "complete": self.complete,
        }
        if self.capacity is not None:
            document |= {"capacity": self.capacity, "excess_bytes": self.excess_bytes}
        functions = [_method_json(method) for method in self.functions]
        return json.dumps(document | {"functions": functions}, indent=2)

    def __str__(self) -> str:
        lines = [line for method in self.functions for line in (*_method_lines(method), "")]
        need = f"Needs {'' if self.complete else 'at least '}{self.needed_bytes:,} B"
        if self.capacity is None:
            lines.append(f"{need}, besides the program and its weights.")
        elif self.fits:
            verdict = "It fits" if self.complete else "What is known fits"
            lines.append(f"{need}. {verdict} the capacity of {self.capacity:,} B.")
        else:
            lines.append(
                f"{need}. That is {self.excess_bytes:,} B above the capacity of "
                f"{self.capacity:,} B."
            )
        return "\n".join(lines)


def estimate(
    program: str | os.PathLike[str], *, capacity: int | str | None = None
) -> ProgramEstimate:
    """Report the memory of a `.pte` file, and compare it with `capacity` bytes if that is given.

    This reads the plan that the file holds. It runs nothing, and needs no ExecuTorch.
    """
    capacity = to_bytes(capacity, "capacity")
    if capacity is not None and capacity < 0:
        raise memplan.InputError(f"capacity is {capacity}; it must not be negative")
    try:
        with Path(program).open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                raise MalformedError("it is empty")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                methods = read_methods(Source(data))
        return ProgramEstimate(tuple(map(_estimate, methods)), capacity)
    except OSError as error:
        raise memplan.InputError(f"{program}: cannot read: {error.strerror}") from None
    except MalformedError as error:
        raise memplan.InputError(f"{program}: not a valid ExecuTorch program: {error}") from None


def _estimate(method: Method) -> MethodEstimate:
    tensors = _tensors.lifetimes(method)
    calls = Counter(i.target for i in method.instructions if i.call is Call.DELEGATE)
    return MethodEstimate(
        name=method.name,
        unplanned_bytes=sum(tensor.size for tensor in tensors),
        # The lifetimes are recovered, and may be too long; the plan itself bounds the true peak.
        peak_live_bytes=min(_tensors.peak_bytes(tensors), sum(size for size, _ in method.buffers)),
        planned_buffers=tuple(
            PlannedBuffer(mem_id, device, size)
            for mem_id, (size, device) in enumerate(method.buffers, start=1)
        ),
        delegates=tuple(
            DelegateEstimate(d.backend, calls[index], d.data_bytes, d.temporary_bytes)
            for index, d in enumerate(method.delegates)
        ),
        method_memory=_allocators.method_memory(method),
        temporary_memory=_allocators.temporary_memory(method),
    )


def _method_json(method: MethodEstimate) -> dict[str, Any]:
    def figure(value: Figure) -> dict[str, Any]:
        return {"bytes": value.bytes} | vars(value)

    return {
        "name": method.name,
        "unplanned_bytes": method.unplanned_bytes,
        "peak_live_bytes": method.peak_live_bytes,
        "planned_bytes": method.planned_bytes,
        "planned_buffers": [vars(buffer) for buffer in method.planned_buffers],
        "delegates": [vars(delegate) for delegate in method.delegates],
        "planned_memory": figure(_planned_memory(method)),
        "method_memory": figure(method.method_memory),
        "temporary_memory": figure(method.temporary_memory),
    }


def _planned_memory(method: MethodEstimate) -> Figure:
    return Figure("exact", method.planned_bytes, "the sum of the planned buffers")


def _method_lines(method: MethodEstimate) -> list[str]:
    def row(label: str, size: int, remark: str = "") -> str:
        return _printable(f"  {label:<20}{size:>14,} B  {remark}".rstrip())

    def figure(label: str, value: Figure) -> str:
        if value.bytes is not None:
            return row(label, value.bytes, f"{value.certainty}: {value.note}")
        known = f"at least {value.known_bytes:,} B; " if value.known_bytes else ""
        return _printable(f"  {label:<20}{'unknown':>16}  {known}{value.note}")

    lines = [_printable(f"Method {method.name}"), figure("planned memory", _planned_memory(method))]
    lines += (row(f"  mem_id {b.mem_id}", b.bytes, b.device) for b in method.planned_buffers)
    lines.append(row("  live peak", method.peak_live_bytes))
    lines.append(row("  without a plan", method.unplanned_bytes))
    lines.append(figure("method memory", method.method_memory))
    lines.append(figure("temporary memory", method.temporary_memory))
    groups: dict[str, list[DelegateEstimate]] = {}
    for delegate in method.delegates:
        groups.setdefault(delegate.backend, []).append(delegate)
    for backend, group in groups.items():
        scratch = [d.scratch_bytes for d in group if d.scratch_bytes is not None]
        remark = f"in the file, for {len(group)} of {backend}; scratch "
        remark += f"{max(scratch):,} B" if len(scratch) == len(group) else "unknown"
        lines.append(row("delegate data", sum(delegate.data_bytes for delegate in group), remark))
    return lines


def _printable(text: str) -> str:
    """Names come from the file, and must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
