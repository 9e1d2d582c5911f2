"""Records a module's forward pass, or a whole training step, on fake tensors."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from memplan import InputError
from memplan._graph import Graph
from memplan.torch._recorder import Recorder, tensors_in
from memplan.torch._tape import Tape

OptimizerSource: TypeAlias = Callable[[Iterable[Any]], Any] | torch.optim.Optimizer | None

_NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


@torch.inference_mode(False)
def record_module(
    module: Any,
    example_inputs: Any,
    *,
    training: bool,
    optimizer: OptimizerSource,
    loss: Callable[[Any], Any] | None,
    eager: bool,
    dims: Mapping[str, int],
) -> Graph:
    recorder = Recorder(dims)
    twin, fakes = _fake_twin(module, recorder)
    if twin.training != training:
        twin.train(training)
    args, kwargs = _fake_inputs(example_inputs, recorder)
    tape = Tape(recorder, twin, eager=eager)
    gradients: dict[str, str] = {}
    try:
        with recorder.mode, torch.set_grad_enabled(training):
            stepper = _warm_optimizer(optimizer, twin, fakes, recorder) if training else None
            with tape, tape.following_modules():
                result = twin(*args, **kwargs)
                if training:
                    tape.phase = "loss"
                    result = (loss or default_loss)(result)
                    gradients = _finish_step(result, twin, stepper, tape, recorder)
    except _NEEDS_DATA as error:
        reason = recorder.unknown or str(error).strip().split("\n")[0]
        raise InputError(
            f"{type(module).__name__} needs the values of tensors, which fake ones lack: {reason}"
        ) from error
    if name := next(iter(recorder.unused_dims), None):
        raise InputError(
            f'no size that depends on the data is called "{name}"; the example inputs set the rest'
        )
    recorder.function.outputs = list(dict.fromkeys(map(recorder.name, tensors_in(result))))
    # The caller still holds the inputs, and the module or the result whatever else is alive.
    alive = [root for root in recorder.live_roots() if root.role in {"activation", "gradient"}]
    tape.release(recorder.freed + [root.name for root in alive])
    recorder.mark_buffers({recorder.root(parameter).name for parameter in twin.parameters()})
    recorder.rename(gradients)
    return recorder.graph()


def _fake_twin(module: Any, recorder: Recorder) -> tuple[Any, dict[int, Any]]:
    """A copy of the module on fake tensors, and those tensors by the id of their originals."""
    held = [
        (f"{path}.{name}".lstrip("."), tensor)
        for path, member in module.named_modules()
        for name, value in vars(member).items()
        if name not in {"_parameters", "_buffers"}
        for tensor in tensors_in(value)
    ]
    fakes: dict[int, Any] = {}
    for name, tensor in [*module.named_parameters(), *module.named_buffers(), *held]:
        if id(tensor) in fakes:
            continue
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
            raise InputError(f'"{name}" is lazy or sparse, so its size is unknown')
        fake = recorder.empty(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            with recorder.mode:
                fake = torch.nn.Parameter(fake, tensor.requires_grad)
        fakes[id(tensor)] = fake
        recorder.declare(fake, recorder.unique(name), "weight")
    try:
        twin = copy.deepcopy(module, dict(fakes))
    except TypeError as error:
        raise InputError(f"cannot copy {type(module).__name__} to trace it: {error}") from error
    for member in twin.modules():
        if isinstance(member, torch.nn.TransformerEncoder):
            member.use_nested_tensor = False  # That would drop the padding, which data decides.
    return twin, fakes


def _fake_inputs(example_inputs: Any, recorder: Recorder) -> tuple[Any, dict[str, Any]]:
    fakes: dict[int, Any] = {}

    def fake(tensor: Any) -> Any:
        if id(tensor) not in fakes:
            copied = fakes[id(tensor)] = recorder.empty(tensor)
            copied.requires_grad_(tensor.requires_grad)
            recorder.function.inputs.append(recorder.declare(copied, recorder.unique("input")))
        return fakes[id(tensor)]

    if isinstance(example_inputs, Mapping):
        return (), pytree.tree_map_only(torch.Tensor, fake, dict(example_inputs))
    args = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return pytree.tree_map_only(torch.Tensor, fake, args), {}


def _warm_optimizer(
    source: OptimizerSource, twin: Any, fakes: dict[int, Any], recorder: Recorder
) -> Any:
    """An optimizer that has made its state, as it has in every step after the first."""
    trained = {name: p for name, p in twin.named_parameters() if p.requires_grad}
    if not trained:
        raise InputError("training needs a parameter that requires a gradient")
    if source is None:
        return None
    if isinstance(source, torch.optim.Optimizer):
        groups = source.param_groups
        if any(id(p) not in fakes for group in groups for p in group["params"]):
            raise InputError("the optimizer holds a parameter that is not the module's")
        optimizer = copy.copy(source)
        optimizer.param_groups = [
            g | {"params": [fakes[id(p)] for p in g["params"]]} for g in groups
        ]
        optimizer.state = collections.defaultdict(dict)
    else:
        optimizer = source(list(trained.values()))
    for parameter in trained.values():
        parameter.grad = torch.empty_like(parameter)
    optimizer.step()
    twin.zero_grad()
    for name, parameter in trained.items():
        for key, value in optimizer.state.get(parameter, {}).items():
            for tensor in tensors_in(value):
                recorder.declare(tensor, recorder.unique(f"{name}.{key}"), "optimizer_state")
    return optimizer


def _finish_step(
    loss: Any, twin: Any, optimizer: Any, tape: Tape, recorder: Recorder
) -> dict[str, str]:
    """Run the backward pass and the optimizer. Return a better name for each gradient."""
    tape.phase = "backward"
    loss.backward()
    names = {}
    for name, parameter in twin.named_parameters():
        if parameter.grad is not None:
            recorder.root(parameter.grad).role = "gradient"
            recorder.entry(parameter.grad).role = "gradient"
            names[recorder.name(parameter.grad)] = recorder.unique(f"{name}.grad")
    tape.phase = "optimizer"
    if optimizer is not None:
        optimizer.step()
    return names


def default_loss(output: Any) -> Any:
    """The loss that the module computed itself, or else the sum of its outputs."""
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    terms = [
        tensor for tensor in tensors_in(output if own is None else own) if tensor.requires_grad
    ]
    if not terms:
        raise InputError("no output of the module has a gradient; pass loss=")
    return sum((term.sum() for term in terms[1:]), terms[0].sum())
