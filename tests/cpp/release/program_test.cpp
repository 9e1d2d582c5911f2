// A program written against the first release, with public headers alone. It is added to and never
// edited, so it fails to build if a public name goes. The Python bindings name every other field.

#include <gmock/gmock.h>

#include <fstream>
#include <memplan/io.hpp>
#include <memplan/tflite.hpp>
#include <memplan/verify.hpp>
#include <memplan/version.hpp>
#include <nlohmann/json.hpp>
#include <sstream>

namespace {

using testing::HasSubstr;
using testing::IsEmpty;

const std::filesystem::path samples = "tests/samples/v1";

std::string contents(const char* name) {
  std::ostringstream bytes;
  bytes << std::ifstream(samples / name, std::ios::binary).rdbuf();
  return bytes.str();
}

TEST(Release, AStoredGraphOpensWhole) {
  const memplan::Graph graph = memplan::read_graph(samples / "graph.json");
  EXPECT_EQ(nlohmann::json::parse(to_json(graph)), nlohmann::json::parse(contents("graph.json")));
  const memplan::Plan plan = memplan::read_plan(samples / "graph.plan.json");
  EXPECT_THAT(verify(graph, plan, {.sharing = memplan::Sharing::inplace}, 16), IsEmpty());
}

TEST(Release, PlansAProblem) {
  const memplan::Problem problem = memplan::read_problem(samples / "problem.json");
  validate(problem);
  const memplan::Plan plan = memplan::plan(problem, {.algorithms = memplan::algorithm_names()});
  EXPECT_EQ(to_string(plan.status), "optimal");
  EXPECT_EQ(plan.gap_bytes(), 0);
  EXPECT_THAT(verify(problem, plan, 1), IsEmpty());
  memplan::Problem tighter = problem;
  tighter.pools[0].capacity = 1024;
  EXPECT_THAT(verify(tighter, plan).at(0).message, HasSubstr("more than its capacity"));
  EXPECT_EQ(estimate(problem).planned_bytes, plan.arena_bytes);
  EXPECT_THROW(write_plan("plan.unknown", plan), memplan::InputError);
  EXPECT_FALSE(memplan::version().empty());
}

TEST(Release, PlansAGraphBuiltInCode) {
  memplan::Graph graph{.rules = memplan::onnx_rules()};
  graph.functions = {{.tensors = {{.name = "x", .dtype = "int8", .shape = memplan::Shape{"n"}},
                                  {.name = "y", .dtype = "int8", .shape = memplan::Shape{"n"}}},
                      .inputs = {"x"},
                      .outputs = {"y"},
                      .ops = {{.type = "Snake", .inputs = {"x"}, .outputs = {"y"}}}}};
  memplan::GraphOptions options{.sharing = memplan::Sharing::inplace,
                                .rules = memplan::read_rules(samples / "rules.json")};
  const auto load = [&](const memplan::Dims&) { return graph; };
  EXPECT_EQ(memplan::maximize(load, "n", options, {.capacity = 64}).value, 64);
  options.dims = {{"n", 64}};
  EXPECT_EQ(plan(graph, options).arena_bytes, 64);
  EXPECT_EQ(estimate(graph, options).functions[0].ratio(), 0.5);
  EXPECT_EQ(memplan::dtype_bits("int4"), 4);
}

TEST(Release, SimulatesAndSweeps) {
  const memplan::Graph graph = memplan::read_graph(samples / "layers.json");
  const memplan::SimulationOptions options{
      .topology = memplan::read_topology(samples / "topology.json"),
      .costs = memplan::read_costs(samples / "costs.json"),
      .overhead = 100,
      .batch = 2,
      .batch_dim = "batch"};
  const memplan::Simulation run =
      simulate(graph, {.stages = 2, .schedule = memplan::Schedule::gpipe}, options);
  EXPECT_EQ(run.devices.at(1).peak_split.total(), run.devices[1].peak_bytes);
  EXPECT_THAT(to_trace(run), HasSubstr("traceEvents"));
  EXPECT_TRUE(sweep(graph, {.devices = 2}, options).configurations.at(0).fits);
  const std::string preset = memplan::topology_names().back();
  EXPECT_EQ(memplan::topology_preset(preset).name, preset);
}

TEST(Release, PlansATfliteModel) {
  namespace tflite = memplan::tflite;
  const tflite::Model model(contents("planned.tflite"), "sample");
  constexpr auto kernels = tflite::Kernels::reference;
  const memplan::Plan plan = tflite::plan(model, kernels);
  EXPECT_THAT(tflite::verify(model, plan, kernels), IsEmpty());
  const tflite::Model planned(tflite::embed(model, plan, kernels).file);
  EXPECT_EQ(tflite::verify(planned, {.kernels = kernels}).arena_bytes, plan.arena_bytes);
  EXPECT_EQ(tflite::estimate(model, kernels).head.certainty, tflite::Certainty::exact);
  EXPECT_EQ(tflite::to_graph(model).functions.size(), 1);
}

}  // namespace
