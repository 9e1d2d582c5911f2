// Lifetimes, functions, state, control flow, dynamic shapes, pools, estimates and bad input.

#include "graph/builder.hpp"

namespace memplan::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

Builder chain(const std::string& name, const Dim& length) {
  Builder b(name);
  b.input("x", {length});
  b.op("F", {"x"}, "y", {length});
  b.function.outputs = {"y"};
  return b;
}

Graph only(const Builder& builder) { return {.functions = {builder.function}}; }

FunctionEstimate figures(const Graph& graph, const GraphOptions& options = {}) {
  return estimate(graph, options, {.alignment = 1}).functions.front();
}

TEST(Lifetimes, InputsLiveFromTheStartAndOutputsToTheEnd) {
  Builder b;
  b.input("x", {1});
  b.input("late", {10});
  b.op("F", {"x"}, "early", {100});
  b.op("F", {"early"}, "a", {1000});
  b.op("F", {"a", "late"}, "y", {2});
  Plan planned = plan_at(b.returning({"early", "y"}), Sharing::none);
  EXPECT_EQ(planned.arena_bytes, 1112);
  EXPECT_EQ(planned.status, Status::optimal);
  EXPECT_EQ(planned.functions[0].relative_to, "given_order");
  EXPECT_EQ(placement(planned, "late").lower, 0);
  EXPECT_EQ(placement(planned, "early").upper, 3);
}

// microsoft/onnxruntime#21019
TEST(Lifetimes, AnUnreadOutputHasPrivateBytesWhileItsProducerRuns) {
  Builder b;
  b.input("x", {8});
  b.op("F", {"x"}, "a", {8}).outputs.emplace_back("unread");
  b.declare("unread", {8});
  b.op("F", {"a"}, "y", {16});
  const Graph graph = b.returning({"y"});
  Plan planned = plan_at(graph, Sharing::inplace);
  EXPECT_EQ(planned.arena_bytes, 24);
  for (const char* other : {"x", "a"}) {
    EXPECT_THAT(
        complaints(graph, planned, Sharing::inplace, "unread", placement(planned, other).offset),
        HasSubstr("\"unread\""));
  }
}

TEST(Lifetimes, AFunctionWithNoOperatorsHoldsItsInputs) {
  Builder b;
  b.input("x", {5});
  b.input("unused", {3});
  b.input("empty", {0, 7});
  EXPECT_EQ(plan_at(b.returning({"x"}), Sharing::overlap, true).arena_bytes, 8);
  EXPECT_EQ(plan(Builder().returning({})).arena_bytes, 0);
}

TEST(Lifetimes, OperatorsListedOutOfOrderKeepTheirIndices) {
  Builder b;
  b.input("x", {4});
  b.op("F", {"a"}, "y", {4});
  b.op("F", {"x"}, "a", {4});
  EXPECT_THAT(plan(b.returning({"y"})).functions[0].order, ElementsAre(1, 0));
}

TEST(Lifetimes, ScratchIsPrivateToItsOperators) {
  Builder b;
  b.input("x", {8});
  b.declare("work", {100}, Role::scratch);
  b.op("Relu", {"x"}, "a", {8}).scratch_bytes = 64;
  b.op("Relu", {"a", "work"}, "y", {8}).scratch_bytes = 0;
  const FunctionEstimate found = figures(b.returning({"y"}), {.sharing = Sharing::inplace});
  EXPECT_EQ(found.planned_bytes, 108);
  EXPECT_EQ(found.scratch_bytes, 64);
}

TEST(Lifetimes, EachDeviceHasAPoolOfItsOwn) {
  Builder b;
  b.input("x", {8});
  b.op("Identity", {"x"}, "y", {8});
  b.tensor("y").device = 1;
  Plan planned = plan_at(b.returning({"y"}), Sharing::views);
  EXPECT_EQ(placement(planned, "y").pool, "device1");
  EXPECT_EQ(planned.arena_bytes, 16);
  EXPECT_EQ(planned.status, Status::optimal);
}

TEST(Functions, ArePlannedIndependently) {
  const Plan planned =
      plan({.functions = {chain("small", 64).function, chain("large", 1024).function}});
  EXPECT_EQ(planned.functions[0].arena_bytes, 128);
  EXPECT_EQ(planned.functions[1].arena_bytes, 2048);
  EXPECT_EQ(planned.arena_bytes, 2048);
}

// pytorch/executorch#17629
TEST(Functions, SeeStateAtOneAddressCountedOnce) {
  Graph graph;
  for (Builder b : {chain("prefill", 512), chain("decode", 16)}) {
    b.input("cache", {4096}).role = Role::state;
    b.function.ops.push_back({.type = "Update", .inputs = {"y", "cache"}, .outputs = {"cache"}});
    b.function.outputs.emplace_back("cache");
    graph.functions.push_back(b.function);
  }
  graph.functions.push_back(chain("stateless", 32).function);
  Estimate found = estimate(graph, {.sharing = Sharing::inplace, .reorder = true});
  EXPECT_EQ(found.planned_bytes, 4096 + 1024);
  EXPECT_EQ(found.state_bytes, 4096);
  EXPECT_EQ(found.total_bytes, 4096 + 1024);
  EXPECT_EQ(placement(found.plan, "cache", 0).offset, placement(found.plan, "cache", 1).offset);

  Plan trampled = found.plan;
  placement(trampled, "x", 2).offset = placement(trampled, "cache").offset;
  EXPECT_THAT(verify(graph, trampled, {}, 1),
              ElementsAre(Field(&Violation::buffers, ElementsAre("cache", "x"))));
  placement(found.plan, "cache", 1).offset += 16;
  EXPECT_THAT(verify(graph, found.plan, {}, 1), Not(IsEmpty()));

  graph.functions[1].tensors.back().shape = {{64}};
  EXPECT_THAT(refusal(graph), HasSubstr("the state \"cache\" has another size"));
}

/// A conditional whose branches go from `source` through a temporary of their own to 8 bytes.
Operator conditional(Builder& b, const std::string& name, const std::string& source,
                     std::int64_t then_bytes, std::int64_t else_bytes) {
  Operator op = b.make("If", {"flag"}, name, {8});
  for (const auto& [branch, bytes] :
       {std::pair(".then", then_bytes), std::pair(".else", else_bytes)}) {
    const std::string result = name + branch;
    op.regions.push_back({.outputs = {result},
                          .ops = {b.make("F", {source}, result + ".temp", {bytes}),
                                  b.make("F", {result + ".temp"}, result, {8})}});
  }
  return op;
}

TEST(ControlFlow, BranchesShareMemory) {
  Builder b;
  b.input("flag", {1});
  b.input("x", {8});
  b.function.ops.push_back(conditional(b, "y", "x", 1000, 600));
  for (const bool reorder : {false, true}) {
    const Plan planned = plan_at(b.returning({"y"}), Sharing::views, reorder);
    EXPECT_EQ(planned.arena_bytes, 1 + 8 + 8 + 1000 + 8);
    EXPECT_EQ(planned.status, Status::optimal);
    EXPECT_THAT(planned.functions[0].order, ElementsAre(0));
  }
}

// pytorch/executorch#21494
TEST(ControlFlow, AResultSurvivesLaterAndNestedConditionals) {
  Builder b;
  b.input("flag", {1});
  b.input("x", {8});
  b.function.ops.push_back(conditional(b, "first", "x", 32, 32));
  Operator second = conditional(b, "second", "x", 32, 32);
  second.regions[1].ops.push_back(conditional(b, "inner", "second.else", 16, 16));
  second.regions[1].outputs = {"inner"};
  b.function.ops.push_back(second);
  b.op("Add", {"first", "second"}, "y", {8});
  const Graph graph = b.returning({"y"});
  Plan planned = plan_at(graph, Sharing::inplace);
  for (const char* later : {"second", "second.then", "second.else", "inner", "inner.then.temp"}) {
    EXPECT_FALSE(share_bytes(planned, "first", later)) << later;
    EXPECT_THAT(
        complaints(graph, planned, Sharing::inplace, later, placement(planned, "first").offset),
        HasSubstr("\"first\" in bytes"));
  }
}

TEST(ControlFlow, CapturedAndCarriedValuesSurviveEveryIteration) {
  Builder b;
  b.input("start", {8});
  b.input("captured", {8});
  b.declare("carried", {8});
  const Region body{.inputs = {"carried"},
                    .outputs = {"next"},
                    .ops = {b.make("Add", {"captured", "carried"}, "sum", {8}),
                            b.make("F", {"sum"}, "next", {8})}};
  b.op("Loop", {"start"}, "y", {8}).regions = {body};
  const Graph graph = b.returning({"y"});
  Plan planned = plan_at(graph, Sharing::inplace);
  EXPECT_EQ(planned.arena_bytes, 6 * 8);
  for (const char* kept : {"captured", "carried"}) {
    EXPECT_THAT(
        complaints(graph, planned, Sharing::inplace, "sum", placement(planned, kept).offset),
        HasSubstr(kept));
  }
}

TEST(ControlFlow, ARegionCalledTwiceKeepsItsAddresses) {
  Builder b;
  b.input("x", {8});
  b.declare("argument", {8});
  const Region callee{
      "callee", {"argument"}, {"result"}, {b.make("F", {"argument"}, "result", {8})}};
  b.op("Call", {"x"}, "a", {8}).regions = {callee};
  b.op("Call", {"a"}, "y", {8}).regions = {callee};
  EXPECT_EQ(plan(b.returning({"y"})).functions[0].tensors.size(), 5);
  b.op("F", {"result"}, "z", {8});
  EXPECT_THAT(refusal(b.returning({"z"})), HasSubstr("\"result\" belongs to a region"));
}

// apache/tvm#18663
TEST(DynamicShapes, AnUnknownSizeIsNeverGuessed) {
  Builder b = chain("main", "batch");
  EXPECT_THAT(refusal(only(b)),
              HasSubstr("input \"x\" has unbound dimension \"batch\"; pass dims[\"batch\"] = N"));
  b.tensor("y").shape.reset();
  GraphOptions options{.dims = {{"batch", 32}}};
  EXPECT_THAT(refusal(only(b), options), HasSubstr("pass sizes[\"y\"] = SIZE"));

  options.allow_unknown = true;
  const Estimate partial = estimate(only(b), options);
  EXPECT_FALSE(partial.complete);
  EXPECT_EQ(partial.planned_bytes, 32);
  EXPECT_THAT(partial.functions[0].unknown_tensors, ElementsAre("y"));
  EXPECT_THAT(refusal(only(b), options), HasSubstr("only applies to estimates"));

  options.sizes = {{"y", 64}};
  EXPECT_EQ(figures(only(b), options).planned_bytes, 96);
}

// ggml-org/llama.cpp#5086
TEST(DynamicShapes, OffsetsHoldForEverySmallerSize) {
  Builder b;
  b.input("x", {"batch", 3});
  b.op("F", {"x"}, "a", {"batch", 16});
  b.op("F", {"x"}, "b", {"batch", 16});
  b.op("Concat", {"a", "b"}, "c", {"twice", 16}, {{"axis", 0}});
  b.op("Relu", {"c"}, "d", {"twice", 16});
  b.op("Reshape", {"d"}, "y", {"batch", 32});
  const Graph graph = b.returning({"y"});
  const auto at = [](std::int64_t batch) {
    return GraphOptions{.dims = {{"batch", batch}, {"twice", 2 * batch}},
                        .sharing = Sharing::inplace};
  };
  const Plan planned = plan(graph, at(512));
  EXPECT_TRUE(share_bytes(planned, "c", "y"));
  for (std::int64_t batch = 1; batch <= 512; ++batch) {
    ASSERT_THAT(verify(graph, planned, at(batch), 1), IsEmpty()) << batch;
  }
  EXPECT_THAT(verify(graph, planned, at(513), 1), Not(IsEmpty()));
}

TEST(DynamicShapes, MaximizeFindsTheLargestValueThatFits) {
  const auto load = [](const Dims&) { return only(chain("main", "batch")); };
  const Maximum found = maximize(load, "batch", {}, {.alignment = 1, .capacity = 1001});
  EXPECT_EQ(found.value, 500);
  EXPECT_EQ(found.estimate.planned_bytes, 1000);
  EXPECT_EQ(maximize(load, "batch", {}, {.capacity = 1}).value, std::nullopt);
  EXPECT_THROW(static_cast<void>(maximize(load, "batch", {}, {})), InputError);
  EXPECT_THROW(
      static_cast<void>(maximize(load, "typo", {.dims = {{"batch", 1}}}, {.capacity = 99})),
      InputError);
}

TEST(DynamicShapes, MaximizeStopsAtTheModelsOwnLimit) {
  const auto load = [](const Dims& dims) {
    if (dims.at("seq") > 77) throw InputError("there are 77 positions");
    return only(chain("main", "seq"));
  };
  const Maximum found = maximize(load, "seq", {}, {.capacity = 1000});
  EXPECT_EQ(found.value, 77);
  EXPECT_THAT(found.estimate.notes, ElementsAre(HasSubstr("77 positions")));
}

/// Four tensors of `size` that are alive together. "hot" is read most.
Graph crowd(std::int64_t size) {
  Builder b;
  b.input("cold", {size});
  b.input("pinned", {size});
  b.op("F", {}, "hot", {size});
  b.op("F", {"hot", "hot"}, "warm", {size});
  b.op("F", {"hot", "warm", "cold", "pinned"}, "y", {16});
  return b.returning({"y"});
}

// tensorflow/tflite-micro#2675
TEST(Pools, TheMostUsedBytesGoToTheFastPool) {
  constexpr Bytes size = 120 * 1024;
  GraphOptions options{.pools = {{.name = "sram", .capacity = 256 * 1024},
                                 {.name = "psram", .alignment = 64, .capacity = 8 << 20}},
                       .pins = {{"pinned", "sram"}}};
  Plan planned = plan(crowd(size), options);
  EXPECT_EQ(placement(planned, "pinned").pool, "sram");
  EXPECT_EQ(placement(planned, "hot").pool, "sram");
  EXPECT_EQ(placement(planned, "cold").pool, "psram");
  const std::vector<PoolPlan>& pools = planned.functions[0].pools;
  EXPECT_LE(pools[0].bytes, 256 * 1024);
  EXPECT_EQ(pools[1].traffic_bytes, 3 * size);
  EXPECT_EQ(planned.arena_bytes, pools[0].bytes + pools[1].bytes);

  placement(planned, "pinned").pool = "psram";
  EXPECT_THAT(verify(crowd(size), planned, options)[0].message,
              HasSubstr("pinned to pool \"sram\""));
}

TEST(Pools, AMissIsOnlyCalledInfeasibleWhenProved) {
  GraphOptions options{.pools = {{.name = "a", .capacity = 160}, {.name = "b", .capacity = 160}}};
  EXPECT_EQ(plan(crowd(96), options).status, Status::infeasible);
  EXPECT_THAT(plan(crowd(176), options).functions[0].reason, HasSubstr("\"cold\" takes 176 bytes"));
  options.pools = {{.name = "a", .capacity = 280}, {.name = "b", .capacity = 160}};
  EXPECT_EQ(plan(crowd(96), options).status, Status::unknown);
  options.pins = {{"hot", "b"}, {"warm", "b"}};
  options.pools.push_back({.name = "c"});
  EXPECT_EQ(plan(crowd(96), options).status, Status::infeasible);
  options.pins = {{"hot", "typo"}};
  EXPECT_THAT(refusal(crowd(96), options), HasSubstr("\"typo\", which is not one of the pools"));
}

// tensorflow/tensorflow#43850
TEST(Pools, NoChunkPassesTheCapAndAnOversizedTensorIsNamed) {
  const Plan planned = plan(crowd(96), {.max_chunk = 208});
  EXPECT_EQ(planned.arena_bytes, 400);
  EXPECT_THAT(planned.functions[0].pools,
              ElementsAre(Field(&PoolPlan::bytes, 208), AllOf(Field(&PoolPlan::name, "default.1"),
                                                              Field(&PoolPlan::bytes, 192))));
  const FunctionPlan refused = plan(crowd(96), {.max_chunk = 95}).functions[0];
  EXPECT_EQ(refused.status, Status::infeasible);
  EXPECT_THAT(refused.reason, HasSubstr("\"cold\" takes 96 bytes, 1 more than the 95 of a chunk"));
}

TEST(Pools, FixedOffsetsAreKeptAndStateGoesAroundThem) {
  Builder b = chain("main", 32);
  b.tensor("x").offset = 16;
  b.tensor("y").alignment = 256;
  b.declare("cache", {32}, Role::state);
  Plan planned = plan(only(b));
  EXPECT_EQ(placement(planned, "x").offset, 16);
  EXPECT_EQ(placement(planned, "cache").offset, 48);
  EXPECT_EQ(placement(planned, "y").offset, 256);
  b.tensor("y").offset = 0;
  b.op("Reshape", {"y"}, "view", {32});
  b.op("Reshape", {"view"}, "again", {32});
  EXPECT_EQ(plan(only(b)).status, Status::infeasible);
}

TEST(Estimates, KeepEachKindApart) {
  Builder b;
  b.input("x", {10});
  b.declare("w", {1000}, Role::weight);
  b.declare("cache", {200}, Role::state).external = true;
  b.op("Transpose", {"w"}, "wt", {1000});
  b.op("MatMul", {"x", "wt", "cache"}, "a", {30});
  b.op("RandomUniformLike", {"w"}, "noise", {40});
  b.op("F", {"a", "noise"}, "y", {5}).name = "last";
  Graph graph = b.returning({"y"});
  const Estimate whole = estimate(graph, {}, {.alignment = 1});
  const FunctionEstimate& found = whole.functions[0];
  EXPECT_THAT((std::vector{found.weight_bytes, found.constant_bytes, found.state_bytes,
                           found.input_bytes, found.output_bytes, found.intermediate_bytes}),
              ElementsAre(1000, 1000, 200, 10, 5, 70));
  EXPECT_EQ(found.unplanned_allocations, 4);
  EXPECT_EQ(found.unplanned_bytes, 85);
  EXPECT_EQ(found.peak_live_bytes, 75);
  EXPECT_EQ(found.peak_operator, "last");
  EXPECT_EQ(found.peak_tensors.front().name, "noise");
  EXPECT_EQ(found.scratch_bytes, std::nullopt);
  EXPECT_EQ(whole.total_bytes, 75 + 1000 + 1000 + 200);
  EXPECT_THAT(whole.left_out.front(), HasSubstr("scratch"));
  EXPECT_THAT(whole.plan.functions[0].order, ElementsAre(0, 1, 2, 3));

  EXPECT_EQ(figures(graph, {.external_inputs = true, .external_outputs = true}).planned_bytes, 70);
  graph.fold_constants = false;
  EXPECT_EQ(figures(graph).peak_live_bytes, 1040);
}

TEST(Estimates, PackSubByteTypes) {
  Builder b;
  b.input("a", {3, 3}).dtype = "int4";
  b.input("b", {5}).dtype = "float6_e3m2";
  b.input("scalar", {}).dtype = "complex128";
  EXPECT_EQ(figures(b.returning({})).input_bytes, 5 + 4 + 16);
}

TEST(Estimates, OfATableFollowItsGaps) {
  const Problem table{
      .buffers = {{.id = "a", .lower = -5, .upper = 9, .size = 10, .gaps = {{0, 4, 0, 2}}},
                  {.id = "b", .lower = 1, .upper = 3, .size = 9}}};
  const FunctionEstimate found = estimate(table).functions[0];
  EXPECT_EQ(found.unplanned_bytes, 19);
  EXPECT_EQ(found.peak_live_bytes, 11);
  EXPECT_EQ(found.peak_step, 1);
}

TEST(Estimates, OfATableFindThePeakAtStepsOfAnySignAndSize) {
  for (const Step shift : {Step{0}, Step{-2}, Step{-5}, Step{9}, Step{11}, Step{1} << 60}) {
    const Problem problem{.buffers = {{"a", shift, shift + 3, 5},
                                      {"b", shift + 2, shift + 4, 7},
                                      {"c", shift + 3, shift + 6, 5}}};
    const FunctionEstimate found = estimate(problem).functions.at(0);
    EXPECT_EQ(found.peak_step, shift + 2);
    EXPECT_EQ(found.peak_live_bytes, 12);
    ASSERT_EQ(found.peak_tensors.size(), 2);
    EXPECT_EQ(found.peak_tensors[0].name, "b");
  }
}

TEST(BadGraphs, AreRefusedWithTheirCause) {
  const std::vector<std::pair<std::function<void(Builder&)>, std::string>> cases = {
      {[](Builder& b) { b.op("G", {"nowhere"}, "z", {1}); },
       "operator 1 (G): the input \"nowhere\" is undefined"},
      {[](Builder& b) { b.op("G", {b.declare("orphan", {1}).name}, "z", {1}); },
       "nothing produces it"},
      {[](Builder& b) {
         b.op("G", {"q"}, "p", {1});
         b.op("H", {"p"}, "q", {1});
       },
       "the graph has a cycle: operator 1 (G)"},
      {[](Builder& b) { b.function.ops.push_back(b.function.ops[0]); }, "\"y\" is defined twice"},
      {[](Builder& b) { b.declare("x", {1}); }, "\"x\" is declared twice"},
      {[](Builder& b) { b.function.outputs = {b.declare("z", {1}).name}; }, "never produced"},
      {[](Builder& b) { b.input("z", {-1}); }, "negative dimension"},
      {[](Builder& b) { b.input("z", {Bytes{1} << 40, Bytes{1} << 40}); }, "overflows"},
      {[](Builder& b) { b.input("z", Shape(65, 1)); }, "more than 64 dimensions"},
      {[](Builder& b) { b.tensor("x").dtype = "string"; }, "dtype \"string\""},
      {[](Builder& b) { b.tensor("x").alignment = 0; }, "alignment 0"},
      {[](Builder& b) { b.tensor("y").view = View{"x", 4}; }, "reaches past the end of \"x\""},
      {[](Builder& b) { b.tensor("y").view = View{"y"}; }, "does not exist yet"},
      {[](Builder& b) { b.function.ops[0].mutates = {"y"}; }, "which is not an input"},
      {[](Builder& b) { b.function.ops[0].after = {0}; }, "only list earlier operators"},
      {[](Builder& b) { b.function.ops[0].overlaps = {{3, 0}}; }, "a missing input"},
      {[](Builder& b) {
         for (int depth = 0; depth < 70; ++depth) {
           b.function.ops = {{.type = "Call", .regions = {{.ops = b.function.ops}}}};
         }
       },
       "nested more than 64 deep"},
  };
  for (const auto& [damage, cause] : cases) {
    Builder b = chain("main", 8);
    damage(b);
    EXPECT_THAT(refusal(only(b)), AllOf(HasSubstr("function \"main\": "), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal({}), HasSubstr("no functions"));
  EXPECT_THAT(refusal(only(chain("main", 8)), {.sizes = {{"typo", 1}}}), HasSubstr("\"typo\""));
}

TEST(State, IsRefusedWhenTooManyFunctionsWouldListIt) {
  Graph graph;
  for (int i = 0; i <= 1000; ++i) {
    const std::string name = std::to_string(i);
    graph.functions.push_back(
        {.name = name, .tensors = {{.name = name, .shape = Shape{1}, .role = Role::state}}});
  }
  EXPECT_THAT(
      [&] { return plan(graph); },
      testing::ThrowsMessage<InputError>(HasSubstr("1001 functions and 1001 tensors of state")));
}

}  // namespace
}  // namespace memplan::test
