#include "memplan/estimate.hpp"

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/arithmetic.hpp"
#include "core/sort.hpp"
#include "graph/assemble.hpp"
#include "graph/table_peak.hpp"
#include "pack/status.hpp"

namespace memplan {
namespace graph {
namespace {

constexpr const char* scratch_left_out = "scratch memory of kernels that do not state their need";
constexpr const char* runtime_left_out = "the runtime's own code, bookkeeping and stack";

/// The sum that a tensor counts under.
Bytes& kind_of(const TensorInfo& tensor, FunctionEstimate& sums) {
  if (tensor.storage == Storage::weight || tensor.role == Role::weight) return sums.weight_bytes;
  if (tensor.storage == Storage::constant) return sums.constant_bytes;
  if (tensor.role == Role::state) return sums.state_bytes;
  if (tensor.role == Role::optimizer_state) return sums.optimizer_state_bytes;
  if (tensor.role == Role::gradient) return sums.gradient_bytes;
  if (tensor.is_input) return sums.input_bytes;
  return tensor.is_output ? sums.output_bytes : sums.intermediate_bytes;
}

void add_plan(const FunctionPlan& plan, FunctionEstimate& result) {
  result.name = plan.name;
  result.planned_bytes = plan.arena_bytes;
  result.lower_bound_bytes = plan.lower_bound_bytes;
  result.planned_allocations = std::count_if(plan.pools.begin(), plan.pools.end(),
                                             [](const PoolPlan& pool) { return pool.bytes > 0; });
}

void sort_by_size(std::vector<LiveTensor>& tensors) {
  std::vector<LiveTensor> sorted;
  sorted.reserve(tensors.size());
  for (const auto i : sorted_indices(tensors.size(), [&](auto k) { return -tensors[k].size; })) {
    sorted.push_back(std::move(tensors[i]));
  }
  tensors = std::move(sorted);
}

void add_sums(const Program& program, Sharing level, FunctionEstimate& result) {
  // A declared view takes no bytes, but its root is an output or a gradient if it is one.
  IdVector<TensorId, const TensorInfo*> labelled_by;
  for (const TensorInfo& tensor : program.tensors) labelled_by.push_back(&tensor);
  for (const TensorId id : program.tensors.ids()) {
    const TensorInfo& tensor = program.tensors[id];
    const TensorInfo*& label = labelled_by[program.owner(id, level)];
    const bool is_plain = label->role == Role::activation && !label->is_input;
    if (is_plain && (tensor.is_output || tensor.role == Role::gradient)) label = &tensor;
  }
  for (const TensorId id : program.tensors.ids()) {
    const TensorInfo& tensor = program.tensors[id];
    if (tensor.storage == Storage::unused || tensor.storage == Storage::reference ||
        program.owner(id, level) != id)
      continue;
    if (!tensor.size_known) result.unknown_tensors.push_back(tensor.name());
    kind_of(*labelled_by[id], result) += tensor.size;
    if (tensor.storage == Storage::external) result.external_bytes += tensor.size;
    if (program.in_arena(id)) {
      ++result.unplanned_allocations;
      result.unplanned_bytes += tensor.size;
    }
  }
}

std::optional<Bytes> largest_scratch(const Program& program) {
  Bytes largest = 0;
  for (const Action& action : program.actions) {
    const bool folded =
        !action.writes.empty() && program.tensors[action.writes[0]].storage == Storage::constant;
    if (folded || !action.op->regions.empty()) continue;
    if (!action.op->scratch_bytes) return std::nullopt;
    largest = std::max(largest, *action.op->scratch_bytes);
  }
  return largest;
}

void add_peak(const Program& program, const Arrangement& arrangement, const FunctionPlan& plan,
              FunctionEstimate& result) {
  const std::vector<Bytes> loads = load(arrangement.lowering.buffers, arrangement.ticks(), 1);
  const auto highest = std::max_element(loads.begin(), loads.end());
  const Step step = (highest - loads.begin()) / arrangement.lowering.ticks_per_step;
  result.peak_live_bytes = *highest;
  result.peak_step = step;

  std::unordered_set<std::string_view> operands;
  if (!arrangement.liveness.timeline.empty()) {
    const Action& action =
        program.actions[arrangement.liveness.timeline[static_cast<std::size_t>(step)]];
    result.peak_operator = action.label();
    for (const auto* list : {&action.reads, &action.writes}) {
      for (const TensorId id : *list) operands.insert(program.tensors[id].name());
    }
  }
  std::unordered_set<std::string_view> resting;
  for (const auto& [id, stretches] : arrangement.liveness.broken) {
    if (!arrangement.liveness.stretch_at(id, step)) resting.insert(program.tensors[id].name());
  }
  std::vector<const TensorPlacement*> live;
  for (const TensorPlacement& tensor : plan.tensors) {
    if (resting.contains(tensor.name)) continue;
    if (tensor.lower <= step && step < tensor.upper && tensor.size > 0) live.push_back(&tensor);
  }
  // In this order, a tensor that lies inside another of its buffer comes after that one.
  std::stable_sort(live.begin(), live.end(), [](const auto* a, const auto* b) {
    return std::tie(a->buffer, a->offset, b->size) < std::tie(b->buffer, b->offset, a->size);
  });
  const TensorPlacement* outer = nullptr;
  for (const TensorPlacement* tensor : live) {
    if (!outer || outer->buffer != tensor->buffer ||
        outer->offset + outer->size < tensor->offset + tensor->size) {
      outer = tensor;
      result.peak_tensors.push_back({tensor->name, tensor->size});
    }
    if (operands.contains(tensor->name)) result.peak_tensors.back().used = true;
  }
  sort_by_size(result.peak_tensors);
}

/// Sums what outlives a call, counting each name once.
void add_totals(const PlannedGraph& planned, Estimate& result) {
  std::map<std::string_view, Bytes> weights;
  std::map<std::string_view, Bytes> state;
  std::unordered_set<std::string_view> placed_weights;
  Bytes external_state = 0;
  Bytes constants = 0;
  Bytes passed = 0;
  for (std::size_t i = 0; i < planned.programs.size(); ++i) {
    const Program& program = planned.programs[i];
    Bytes own_external = result.functions[i].external_bytes;
    for (const TensorId id : program.tensors.ids()) {
      const TensorInfo& tensor = program.tensors[id];
      if (tensor.root != id) continue;
      if (tensor.role == Role::weight) {
        weights[tensor.name()] = std::max(weights[tensor.name()], tensor.size);
        if (tensor.placed()) placed_weights.insert(tensor.name());
      }
      if (!program::is_state(tensor.role)) continue;
      const bool is_new = state.emplace(tensor.name(), tensor.size).second;
      if (tensor.storage != Storage::external) continue;
      own_external -= tensor.size;
      if (is_new) external_state += tensor.size;
    }
    constants = capped_sum(constants, result.functions[i].constant_bytes);
    passed = std::max(passed, own_external);
  }
  Bytes stored_weights = 0;
  for (const auto& [name, size] : weights) {
    result.weight_bytes = capped_sum(result.weight_bytes, size);
    if (!placed_weights.contains(name)) stored_weights = capped_sum(stored_weights, size);
  }
  for (const auto& [name, size] : state) result.state_bytes = capped_sum(result.state_bytes, size);
  for (const Bytes part :
       {result.planned_bytes, stored_weights, constants, external_state, passed}) {
    result.total_bytes = capped_sum(result.total_bytes, part);
  }
}

Estimate describe(const Graph& graph, const GraphOptions& graph_options, const Options& options,
                  StopAt stop_at) {
  PlannedGraph planned = plan_graph(graph, graph_options, options, stop_at);
  Estimate result{
      .planned_bytes = planned.plan.arena_bytes, .notes = graph.notes, .target = graph.target};
  bool scratch_known = true;
  for (std::size_t i = 0; i < planned.programs.size(); ++i) {
    const program::Program& program = planned.programs[i];
    FunctionEstimate& function = result.functions.emplace_back();
    add_plan(planned.plan.functions[i], function);
    add_sums(program, graph_options.sharing, function);
    add_peak(program, *planned.arrangements[i], planned.plan.functions[i], function);
    for (const Buffer& state : planned.pool_set.state) {
      ++function.unplanned_allocations;
      function.unplanned_bytes += state.size;
      function.peak_live_bytes += state.size;
    }
    function.scratch_bytes = largest_scratch(program);
    scratch_known = scratch_known && function.scratch_bytes;
    result.complete = result.complete && function.unknown_tensors.empty();
  }
  add_totals(planned, result);
  for (const FunctionEstimate& function : result.functions) {
    result.peak_bytes = std::max(result.peak_bytes, function.peak_live_bytes);
  }
  result.peak_bytes += result.total_bytes - result.planned_bytes;
  if (!result.complete) result.left_out.emplace_back("tensors of unknown size");
  if (!scratch_known) result.left_out.emplace_back(scratch_left_out);
  result.left_out.emplace_back(runtime_left_out);
  result.plan = std::move(planned.plan);
  return result;
}

}  // namespace
}  // namespace graph

Estimate estimate(const Graph& graph, const GraphOptions& graph_options, const Options& options) {
  return graph::describe(graph, graph_options, options, graph::StopAt::smallest);
}

Estimate plan_and_describe(const Graph& graph, const GraphOptions& graph_options,
                           const Options& options) {
  return graph::describe(graph, graph_options, options, graph::StopAt::first_fit);
}

Estimate estimate(const Problem& problem, const Options& options) {
  static_cast<void>(plan(Problem{}, options));  // Refuses a bad capacity.
  validate({.pools = problem.pools});
  Options unlimited = options;
  unlimited.capacity.reset();
  std::optional<Problem> copy;
  for (std::size_t i = 0; i < problem.pools.size(); ++i) {
    if (!problem.pools[i].capacity) continue;
    if (!copy) copy = problem;
    copy->pools[i].capacity.reset();
  }
  Estimate result = plan_and_describe(copy ? *copy : problem, unlimited);
  // With no capacity, only fixed offsets can be infeasible, and then there is no plan to judge.
  if (result.plan.status != Status::infeasible) {
    pack::judge(problem.pools, options.capacity, result.plan.functions.front());
    result.plan.status = result.plan.functions.front().status;
  }
  return result;
}

Estimate plan_and_describe(const Problem& problem, const Options& options) {
  Estimate result{.left_out = {"all that the table does not list"}, .plan = plan(problem, options)};
  result.total_bytes = result.planned_bytes = result.plan.arena_bytes;
  FunctionEstimate& function = result.functions.emplace_back();
  graph::add_plan(result.plan.functions.front(), function);

  graph::describe_table(problem.buffers, function);
  result.peak_bytes = function.peak_live_bytes;
  return result;
}

}  // namespace memplan
