"""Estimate and plan PyTorch modules and exported programs, without running them on real data.

See ``docs/pytorch.md``.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import memplan
from memplan import InputError
from memplan._graph import Graph
from memplan._options import refuse_unknown
from memplan.torch._archive import Program, load
from memplan.torch._distributed import calibrate, resize
from memplan.torch._module import OptimizerSource, record_module
from memplan.torch._program import read_program

__all__ = ["batched", "calibrate", "estimate", "read", "trace"]


def read(
    program: str | os.PathLike[str] | torch.export.ExportedProgram,
    *,
    dims: Mapping[str, int] | None = None,
) -> Graph:
    """Return the graph of a ``.pt2`` file or an exported program, for sizes up to ``dims``.

    A key of ``dims`` is ``TENSOR.AXIS``, or one of the program's symbols. A dimension that was
    exported with a maximum needs no binding.

    PyTorch's loader can run code from a file: read only files that you trust.

    Raises:
        InputError: The file is malformed, or an input's dimension has no upper bound.
    """
    if isinstance(program, torch.export.ExportedProgram):
        return read_program(Program.of(program), dims or {})
    try:
        return read_program(load(Path(program)), dims or {})
    except InputError as error:
        raise InputError(f"{os.fspath(program)}: {error}") from error.__cause__


def trace(
    module: torch.nn.Module,
    example_inputs: Any,
    *,
    training: bool = False,
    optimizer: OptimizerSource = torch.optim.AdamW,
    loss: Callable[[Any], torch.Tensor] | None = None,
    eager: bool = True,
    dims: Mapping[str, int] | None = None,
) -> Graph:
    """Return the graph of one call of ``module``, or of one training step.

    A copy of the module runs on fake tensors, so the module is left as it is and nothing is
    allocated. It and the inputs may be on the meta device, which stands for the CPU.

    Args:
        module: The model.
        example_inputs: One tensor, a tuple of arguments, or a mapping of keyword arguments.
        training: Record the loss, the backward pass and the optimizer's step too.
        optimizer: For training: an optimizer of the module, a function from parameters to one, or
            ``None`` for no step.
        loss: For training: a function from the module's result to a scalar. By default, the
            result's ``loss`` if it has one, and otherwise the sum of its tensors.
        eager: Keep each tensor for as long as eager PyTorch does, which is until the last reference
            to it goes. Otherwise it dies at its last use, as under a compiler.
        dims: Upper bounds for sizes that depend on the data, as ``TENSOR.AXIS``.

    Raises:
        InputError: The module's control flow depends on the values of tensors.
    """
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(module).__name__}")
    if isinstance(optimizer, str):
        raise TypeError(f"optimizer is {optimizer!r}; pass a class, such as torch.optim.Adam")
    return record_module(
        module,
        example_inputs,
        training=training,
        optimizer=optimizer,
        loss=loss,
        eager=eager,
        dims=dims or {},
    )


def batched(module: torch.nn.Module, example_inputs: Any, **options: Any) -> Callable[[int], Graph]:
    """Return a function from a batch size to the module's graph, for simulations and sweeps.

    The batch is the first dimension of the first input, and of each other input where it has the
    same length. ``options`` are those of :func:`trace`. Each size is traced once.
    """
    return functools.cache(lambda size: trace(module, resize(example_inputs, size), **options))


def estimate(
    model: torch.nn.Module | torch.export.ExportedProgram | str | os.PathLike[str],
    example_inputs: Any = None,
    *,
    training: bool = False,
    optimizer: OptimizerSource = torch.optim.AdamW,
    loss: Callable[[Any], torch.Tensor] | None = None,
    eager: bool = True,
    dims: Mapping[str, int] | None = None,
    **options: Any,
) -> memplan.Estimate:
    """Estimate a module as :func:`trace` records it, or a program as :func:`read` reads it.

    ``options`` are those of :func:`memplan.estimate`. The peak of a real run is the result's
    ``weight_bytes`` plus its function's ``peak_live_bytes``.
    """
    refuse_unknown(options, memplan.Options.__optional_keys__ | {"training", "optimizer", "loss"})
    if not isinstance(model, torch.nn.Module):
        if training or example_inputs is not None:
            raise InputError("training and example inputs need the module; a program takes dims")
        return memplan.estimate(read(model, dims=dims), **options)
    if example_inputs is None:
        raise InputError("a module needs example inputs; pass () if it takes none")
    graph = trace(
        model,
        example_inputs,
        training=training,
        optimizer=optimizer,
        loss=loss,
        eager=eager,
        dims=dims,
    )
    return memplan.estimate(graph, **options)
