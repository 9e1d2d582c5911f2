"""Loads the graph of a .pt2 archive."""

from __future__ import annotations

import dataclasses
import functools
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from memplan import InputError

MAX_GRAPH_BYTES = 1 << 30
#: PyTorch stores members as they are. Someone else may have compressed them.
MAX_EXPANSION = 100
_SMALL_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Program:
    """The parts of an ExportedProgram that decide its memory."""

    module: Any
    signature: Any
    #: The least and the greatest value of each symbol, by name; either may be infinite.
    ranges: Mapping[str, Any]

    @classmethod
    def of(cls, program: Any) -> Program:
        ranges = {str(symbol): limits for symbol, limits in program.range_constraints.items()}
        return cls(program.graph_module, program.graph_signature, ranges)


def load(path: Path) -> Program:
    try:
        status = path.stat()
        return _load(path.resolve(), (status.st_mtime_ns, status.st_size))
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise InputError("not a .pt2 archive: the file is truncated or of another kind") from None


# A search for the largest batch reads one file many times.
@functools.lru_cache(maxsize=1)
def _load(path: Path, _version: object) -> Program:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        # An archive that has lost its end passes for the last of the archives stored inside it.
        if min((entry.header_offset for entry in entries), default=0) > 0:
            raise zipfile.BadZipFile
        graphs = [entry for entry in entries if entry.filename.endswith("models/model.json")]
        if not graphs and not any("serialized_exported_program" in e.filename for e in entries):
            raise InputError(
                "the archive holds no exported program; write one with torch.export.save, "
                "not torch.save or torch.jit.save"
            )
        if graphs and graphs[0].file_size > MAX_GRAPH_BYTES:
            raise InputError("its graph is larger than the limit of 1 GiB")
        _refuse_bomb(graphs[:1] or entries, path.stat().st_size)
        warnings.warn(
            "PyTorch's loader can run code from a .pt2 file: read only files that you trust",
            stacklevel=1,
        )
        try:
            if not graphs:
                return Program.of(torch.export.load(path))  # The layout before PyTorch 2.8.
            with archive.open(graphs[0]) as member:
                return _without_weights(member.read(graphs[0].file_size))
        except Exception as error:  # The loader lets every kind through.
            reason = str(error).strip().split("\n")[0] or type(error).__name__
            raise InputError(f"PyTorch {torch.__version__} cannot load it: {reason}") from error


def _refuse_bomb(entries: list[zipfile.ZipInfo], archive_bytes: int) -> None:
    # Python's other decompressors take no limit on their output.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise InputError("the archive is compressed in a way that PyTorch does not read")
    if sum(entry.file_size for entry in entries) > max(MAX_EXPANSION * archive_bytes, _SMALL_BYTES):
        raise InputError(f"the archive expands more than {MAX_EXPANSION} times, the limit")


def _without_weights(document: bytes) -> Program:
    """What torch.export.load does for the graph. That would also unpickle every weight."""
    from torch._export.serde import schema, serialize
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.value_ranges import ValueRanges

    program = serialize._bytes_to_dataclass(schema.ExportedProgram, document)
    if program.schema_version.major != schema.SCHEMA_VERSION[0]:
        raise InputError(f"it has schema version {program.schema_version.major}")
    ranges = {
        name: ValueRanges(
            -int_oo if limits.min_val is None else limits.min_val,
            int_oo if limits.max_val is None else limits.max_val,
        )
        for name, limits in program.range_constraints.items()
    }
    parts = serialize.GraphModuleDeserializer().deserialize(
        program.graph_module, {}, {}, None, ranges
    )
    return Program(parts.graph_module, parts.signature, ranges)
