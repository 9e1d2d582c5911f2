"""Mutable buffers, in-place operators and programs of several methods."""

import pytest
import torch
from executorch.exir import to_edge

from memplan.executorch import estimate, memory_planning_pass
from support.executorch_tools import (
    Function,
    arena_bytes,
    assert_matches_eager,
    buffer_sizes,
    compile_with,
    load,
    lower,
    verify,
)

both_passes = pytest.mark.parametrize("options", [{}, {"reorder": True, "sharing": "inplace"}])
CACHE_BYTES = 64 * 8 * 4


def attend(tokens, positions, cache):
    cache[positions] = tokens.tanh()
    return (tokens @ cache.T).softmax(1) @ cache


@both_passes
def test_prefill_and_decode_share_one_cache(options, tmp_path):
    model = Function(attend, cache=torch.zeros(64, 8))
    calls = {
        "prefill": (torch.randn(16, 8), torch.arange(16)),
        "decode": (torch.randn(1, 8), torch.tensor([16])),
    }
    edge = to_edge({name: torch.export.export(model, inputs) for name, inputs in calls.items()})
    planner = memory_planning_pass(share_mutable_buffers=True, **options)
    program = compile_with(edge, planner, emit_mutable_buffer_names=True)
    verify(program, state=False)

    addresses = [
        value.val.allocation_info
        for method in program.executorch_program.execution_plan
        for value in method.values
        if getattr(value.val, "extra_tensor_info", None)
    ]
    assert len(addresses) == 2
    assert addresses[0] == addresses[1]

    loaded = load(program)
    methods = {name: loaded.load_method(name) for name in calls}
    for name, inputs in [*calls.items(), ("decode", (torch.randn(1, 8), torch.tensor([17])))]:
        torch.testing.assert_close(methods[name].execute(inputs)[-1], model(*inputs))

    (tmp_path / "model.pte").write_bytes(program.buffer)
    activations = [buffer_sizes(program, index)[1] for index in range(2)]
    assert [buffer_sizes(program, index)[2] for index in range(2)] == [CACHE_BYTES] * 2
    assert sorted(activations) == sorted(plan.arena_bytes for plan in planner.plans)
    report = estimate(tmp_path / "model.pte")
    assert max(m.planned_bytes for m in report.functions) == max(activations) + CACHE_BYTES


@both_passes
def test_state_that_is_updated_in_place_is_counted_once(options):
    def write(row, position, cache):
        cache.index_put_((position,), row)
        return cache.sum(0)

    model = Function(write, cache=torch.zeros(64, 8))
    calls = [(torch.randn(1, 8), torch.tensor([i])) for i in (5, 0, 63)]
    edge = lower(model, calls[0])
    program = compile_with(edge, memory_planning_pass(**options), run_reinplace_pass=True)
    verify(program)
    assert_matches_eager(program, model, calls)
    assert CACHE_BYTES < arena_bytes(program) < CACHE_BYTES + 128


@both_passes
def test_the_readers_of_an_in_place_result_keep_its_argument_alive(options):
    def function(x, row, position):
        y = x.sin()
        y.index_put_((position,), row)
        return x.cos().flip(0).exp().flip(1) + y

    calls = [(torch.randn(4, 8), torch.randn(1, 8), torch.tensor([2]))]
    edge = lower(Function(function), calls[0])
    program = compile_with(edge, memory_planning_pass(**options), run_reinplace_pass=True)
    assert "index_put_" in program.exported_program().graph_module.code
    assert_matches_eager(program, Function(function), calls)


@both_passes
def test_old_state_is_read_before_it_is_overwritten(options):
    def function(x, state):
        before = state.clone()
        state.copy_(x.sum(0).sin())
        return (x.repeat(4, 1).exp().sum(0) + before) * before.unsqueeze(0)

    model = Function(function, state=torch.ones(8))
    calls = [(torch.randn(4, 8),) for _ in range(3)]
    program = compile_with(lower(model, calls[0]), memory_planning_pass(**options))
    verify(program)
    assert_matches_eager(program, model, calls)


@both_passes
def test_an_input_that_the_model_modifies(options):
    def function(x):
        total = x.exp()
        x.mul_(2)
        return total + x.cos()

    calls = [(torch.randn(4, 8),)]
    edge = lower(Function(function), (calls[0][0].clone(),))
    program = compile_with(edge, memory_planning_pass(**options))
    verify(program)
    assert_matches_eager(program, Function(function), calls)
    loaded = load(program)
    modified = loaded.load_method("forward").execute((calls[0][0].clone(),))[0]
    torch.testing.assert_close(modified, calls[0][0] * 2)
