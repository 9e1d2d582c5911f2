"""Real architectures, compiled with each planner and run in ExecuTorch's runtime."""

from functools import cache

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, greedy
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.schema import DeviceType

from memplan.executorch import estimate, memory_planning_algorithm, memory_planning_pass
from support import executorch_models as models
from support.executorch_tools import (
    Function,
    arena_bytes,
    assert_identical,
    assert_matches_eager,
    buffer_sizes,
    compile_with,
    lower,
    run,
    verify,
)

CASES = [*((name, False) for name in models.MODELS), ("unet", True)]


@cache
def stock(name, xnnpack):
    model, calls = models.build(name, small=True)
    edge = lower(model, calls[0], xnnpack=xnnpack)
    program = compile_with(edge)
    assert_matches_eager(program, model, calls)
    return edge, calls, arena_bytes(program), run(program, calls)


@cache
def planned(name, xnnpack):
    planner = memory_planning_pass()
    return compile_with(stock(name, xnnpack)[0], planner), planner.plans[0]


@pytest.mark.parametrize(("name", "xnnpack"), CASES)
def test_the_pass_is_at_the_bound(name, xnnpack):
    _, calls, stock_bytes, expected = stock(name, xnnpack)
    program, plan = planned(name, xnnpack)
    verify(program)
    assert_identical(run(program, calls), expected)
    assert plan.lower_bound_bytes == arena_bytes(program) <= stock_bytes


@pytest.mark.parametrize(("name", "xnnpack"), CASES)
def test_reordering_and_sharing_change_no_output(name, xnnpack):
    edge, calls, _, expected = stock(name, xnnpack)
    program = compile_with(edge, memory_planning_pass(reorder=True, sharing="inplace"))
    verify(program)
    assert_identical(run(program, calls), expected)
    assert arena_bytes(program) <= arena_bytes(planned(name, xnnpack)[0])


@pytest.mark.parametrize(("name", "xnnpack"), CASES)
def test_the_algorithm_in_a_suite_and_our_greedy(name, xnnpack):
    compared = []

    def compare_greedy(*arguments):
        has_prefix = any(arguments[2].input_mem_buffer_sizes)
        for overlap, suffix in ((True, ""), (False, "-no-overlap")):
            real = greedy(*arguments, allow_overlapping_allocations=overlap)
            ours = memory_planning_algorithm(*arguments, algorithms=f"executorch-greedy{suffix}")
            assert ours.bufsizes == real.bufsizes
            assert {spec: ours.spec_dict[spec] for spec in real.spec_dict} == real.spec_dict
            assert has_prefix or len(ours.spec_dict) == len(real.spec_dict)
            compared.append(real)
        return real

    edge, calls, stock_bytes, expected = stock(name, xnnpack)
    suite = MemoryPlanningAlgorithmSuite([memory_planning_algorithm, compare_greedy])
    program = compile_with(edge, MemoryPlanningPass(suite))
    verify(program)
    assert compared
    assert_identical(run(program, calls), expected)
    assert arena_bytes(program) <= stock_bytes


@pytest.mark.parametrize(("name", "xnnpack"), CASES)
def test_the_estimate_recovers_the_live_peak_from_the_file(name, xnnpack, tmp_path):
    program, plan = planned(name, xnnpack)
    (tmp_path / "model.pte").write_bytes(program.buffer)
    (method,) = estimate(tmp_path / "model.pte").functions
    assert method.planned_bytes == arena_bytes(program)
    bound = plan.lower_bound_bytes - (64 if xnnpack else 0)
    # The bound includes alignment, and keeps a region's operands and results throughout.
    slack = 0.3 if name in ("branchynet", "lstm") else 0.01
    assert bound * (1 - slack) <= method.peak_live_bytes <= bound


def test_xnnpack_gets_its_padding():
    program, plan = planned("unet", True)
    assert buffer_sizes(program) == [0, max(b.offset + b.size for b in plan.buffers) + 64]


@pytest.mark.parametrize("options", [{}, {"reorder": True, "sharing": "inplace"}])
def test_a_bounded_dynamic_batch_runs_at_every_size(options):
    model = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.Tanh(), torch.nn.Flatten())
    model = models.Sum([model, torch.nn.Sequential(model, torch.nn.Softmax(1))]).eval()
    batch = torch.export.Dim("batch", min=1, max=9)
    edge = lower(model, (torch.randn(4, 5, 6),), dynamic_shapes=({0: batch},))
    calls = [(torch.randn(size, 5, 6),) for size in (9, 1, 2, 7, 9)]
    reference, program = compile_with(edge), compile_with(edge, memory_planning_pass(**options))
    verify(program)
    assert_identical(run(program, calls), run(reference, calls))
    assert arena_bytes(program) <= arena_bytes(reference)


@pytest.mark.parametrize("options", [{}, {"reorder": True, "sharing": "inplace"}])
def test_inputs_and_outputs_can_stay_with_the_caller(options):
    edge, calls, _, expected = stock("unet", False)
    before = calls[0][0].clone()
    planner = memory_planning_pass(
        alloc_graph_input=False, alloc_graph_output=False, alignment=64, **options
    )
    program = compile_with(edge, planner)
    verify(program, inputs=False, outputs=False)
    assert_identical(run(program, calls), expected)
    assert_identical(calls[0][0], before)
    assert all(buffer.offset % 64 == 0 for buffer in planner.plans[0].buffers)


@pytest.mark.parametrize("options", [{}, {"reorder": True, "sharing": "inplace"}])
def test_a_preset_mem_id_is_kept(options):
    planner = memory_planning_pass(**options)

    class ReluInSecondArena:
        def run(self, module, signature):
            for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.out):
                node.meta["spec"].mem_id = 2
            return planner.run(module, signature)

    edge, calls, _, expected = stock("resnet18", False)
    program = compile_with(edge, ReluInSecondArena())
    verify(program)
    assert_identical(run(program, calls), expected)
    for node in program.exported_program().graph.nodes:
        if node.target in (torch.ops.aten.relu.out, torch.ops.aten.convolution.out):
            assert node.meta["spec"].mem_id == (2 if node.target is torch.ops.aten.relu.out else 1)


@pytest.mark.parametrize("options", [{}, {"reorder": True, "sharing": "inplace"}])
def test_each_device_has_its_own_arena(options, tmp_path):
    planner = memory_planning_pass(**options)

    class ReluOnDevice:
        def run(self, module, signature):
            for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.out):
                node.meta["spec"].device = DeviceType.CUDA
            planner.enable_non_cpu_memory_planning = True
            return planner.run(module, signature)

    program = compile_with(stock("resnet18", False)[0], ReluOnDevice())
    verify(program)
    (tmp_path / "model.pte").write_bytes(program.buffer)
    buffers = estimate(tmp_path / "model.pte").functions[0].planned_buffers
    assert [buffer.device for buffer in buffers] == ["cpu:0", "cuda:0"]
    assert [buffer.bytes for buffer in buffers] == [plan.arena_bytes for plan in planner.plans]


def test_vulkan_compiles_with_our_whole_objects(monkeypatch):
    from executorch.backends.vulkan import vulkan_preprocess
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    def forked(x, w):
        wide, narrow = (x @ w).relu(), x.sin().cos()
        return (wide * wide.tanh()).sum(1, keepdim=True) + narrow

    graphs = []
    serialize = vulkan_preprocess.serialize_vulkan_graph

    def record(graph, *arguments):
        graphs.append(graph)
        return serialize(graph, *arguments)

    def object_bytes(algorithm):
        monkeypatch.setattr(vulkan_preprocess, "greedy", algorithm)
        exported = torch.export.export(Function(forked), (torch.randn(4, 8), torch.randn(8, 64)))
        graphs.clear()
        to_edge_transform_and_lower(exported, partitioner=[VulkanPartitioner()])
        sizes = {}
        for index, graph in enumerate(graphs):
            for tensor in (value.value for value in graph.values):
                if getattr(tensor, "mem_obj_id", -1) >= 0:
                    key = index, tensor.mem_obj_id
                    sizes[key] = max(sizes.get(key, 0), torch.Size(tensor.dims).numel())
        assert len(sizes) > len(graphs)
        return sum(sizes.values())

    monkeypatch.setattr(vulkan_preprocess, "serialize_vulkan_graph", record)
    assert object_bytes(memory_planning_algorithm) <= object_bytes(greedy)
