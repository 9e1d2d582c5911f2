"""Our estimate against TVM's, and our `tvm-tokens` against TVM's pass."""

import json
import re

import pytest
import tvm
from tvm import relax
from tvm_layers import Net

import memplan.tvm
from support import schemas
from support.relax_parity import assert_estimate_equals_tvms, assert_tokens_equal_tvms
from support.relax_programs import STOCK, chain, random_program


def test_the_figures_of_a_chain_under_each_planner():
    module = chain(1024, 64, 32, 2048, 16).module
    planners = {(5, 3184): lambda mod: mod, (4, 2160): STOCK, (2, 2096): memplan.tvm.PlanMemory()}
    for (allocations, size), planner in planners.items():
        assert memplan.tvm.estimate(planner(module)).functions == (
            memplan.tvm.FunctionEstimate(
                name="main",
                unplanned_allocations=5,
                unplanned_bytes=3184,
                planned_allocations=allocations,
                planned_bytes=size,
                dynamic_allocations=0,
                peak_live_bytes=2080,
                lower_bound_bytes=2096,
                unbounded_symbols=(),
            ),
        )


def test_text_and_json():
    estimate = memplan.tvm.estimate(STOCK(chain(1024, 64, 32, 2048, 16).module))
    assert re.search(r"as planned +2,160 bytes in 4 ", str(estimate))
    assert schemas.validate(json.loads(estimate.to_json()))["functions"][0]["planned_bytes"] == 2160


def test_bounded_tensors_count_in_the_peak_at_their_largest():
    n = tvm.tirx.Var("n", "int64")
    planned = STOCK(chain(n * 16, 64, n, length=n, attrs={"tir_var_upper_bound": {"n": 10}}).module)
    assert_estimate_equals_tvms(planned)
    (main,) = memplan.tvm.estimate(planned).functions
    assert (main.dynamic_allocations, main.peak_live_bytes) == (2, 160 + 64)


def test_an_unbounded_symbol_is_named_where_tvm_raises():
    n = tvm.tirx.Var("n", "int64")
    planned = STOCK(chain(n * 16, 64, 8, length=n).module)
    with pytest.raises(AttributeError):
        relax.analysis.estimate_memory_usage(planned)
    estimate = memplan.tvm.estimate(planned)
    assert estimate.functions[0].unbounded_symbols == ("n",)
    assert "those that use n" in str(estimate)


def test_a_module_at_the_wrong_stage_gets_a_warning_and_a_function_an_error():
    net = Net()
    x = net.input("x", [8])
    module = net.function("main", lambda: relax.op.exp(x))
    for stage in (module, relax.get_pipeline("default")(module)):
        with pytest.warns(UserWarning, match="after CallTIRRewrite and before"):
            memplan.tvm.estimate(stage)
    with pytest.raises(TypeError, match="IRModule"):
        memplan.tvm.estimate(module["main"])


@pytest.mark.parametrize("conditions", [0, 2])
def test_random_programs(conditions):
    for seed in range(100):
        planned = STOCK(random_program(seed, conditions).module)
        assert_estimate_equals_tvms(planned)
        assert_tokens_equal_tvms(planned)


@pytest.mark.parametrize("freed", [63, 64, 65, 1023, 1024, 1025, 16383, 16384, 16385])
@pytest.mark.parametrize("wanted", [1024, 1039, 1040])
def test_tokens_at_the_edges_of_the_range_of_reuse(freed, wanted):
    assert_tokens_equal_tvms(STOCK(chain(freed, 1, wanted, 1).module))
