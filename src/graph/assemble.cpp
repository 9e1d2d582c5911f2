#include "graph/assemble.hpp"

#include <stdexcept>
#include <unordered_map>

#include "check/replay.hpp"
#include "core/arithmetic.hpp"
#include "core/option_names.hpp"
#include "core/text.hpp"
#include "graph/describe.hpp"
#include "graph/rectangles.hpp"
#include "program/dependencies.hpp"

namespace memplan {
namespace graph {
namespace {

using std::to_string;

std::vector<TensorPlacement> place_tensors(const Program& program, const PoolSet& pool_set,
                                           const Arrangement& arrangement,
                                           const std::vector<Placement>& placements) {
  std::unordered_map<std::string_view, std::size_t> state_buffers;
  for (const Buffer& state : pool_set.state) {
    state_buffers.emplace(state.id, arrangement.lowering.buffers.size() + state_buffers.size());
  }
  std::unordered_map<TensorId, TensorId> covered;
  for (const Groups::Cover& cover : arrangement.groups.covers)
    covered[cover.output] = cover.inputs[0];

  const auto locate = [&](TensorId id) {
    const TensorInfo& tensor = program.tensors[id];
    const TensorId owner = program.owner(id, arrangement.level);
    const Lowering::Home home =
        tensor.storage == Storage::state
            ? Lowering::Home{state_buffers.at(program.tensors[owner].name()), tensor.root_offset}
            : arrangement.lowering.homes[id];
    const Placement& buffer = placements[home.buffer];
    return TensorPlacement{.name = tensor.name(),
                           .pool = buffer.pool,
                           .offset = buffer.offset + home.offset,
                           .size = owner == id ? tensor.size : tensor.span,
                           .lower = arrangement.liveness.lives[id].first,
                           .upper = arrangement.liveness.upper(id),
                           .buffer = buffer.id};
  };
  std::vector<TensorPlacement> result;
  result.reserve(program.tensors.size());
  for (const TensorId id : program.tensors.ids()) {
    const TensorId owner = program.owner(id, arrangement.level);
    if (!program.tensors[id].placed() || !program.tensors[owner].placed()) continue;
    TensorPlacement& placement = result.emplace_back(locate(id));
    if (owner != id) {
      placement.reuses = program.tensors[id].declared->view->base;
    } else if (const auto reused = arrangement.groups.members[id].reuses) {
      placement.reuses = program.tensors[*reused].name();
    } else if (const auto cover = covered.find(id); cover != covered.end()) {
      const TensorPlacement input = locate(cover->second);
      if (input.pool == placement.pool && input.offset >= placement.offset &&
          input.offset < placement.offset + placement.size) {
        placement.reuses = input.name;
      }
    }
  }
  return result;
}

/// Neighbours in the order that no edge joins. With the graph's own edges, these force the order.
std::vector<Dependency> added_dependencies(const Program& program, const Order& order) {
  const auto uses_arena = [&](NodeId node) {
    const Action& action = program.actions[*program.nodes[node].actions.begin()];
    const auto is_placed = [&](TensorId id) { return program.tensors[id].placed(); };
    return std::any_of(action.reads.begin(), action.reads.end(), is_placed) ||
           std::any_of(action.writes.begin(), action.writes.end(), is_placed);
  };
  const program::Dependencies dependencies(program);
  std::vector<Dependency> result;
  std::optional<NodeId> previous;
  for (const NodeId node : order) {
    if (!uses_arena(node)) continue;
    const std::span<const NodeId> before = dependencies.before(node);
    if (previous && !std::binary_search(before.begin(), before.end(), *previous)) {
      result.push_back({index(*previous), index(node)});
    }
    previous = node;
  }
  return result;
}

void judge(const Program& program, const PoolSet& pool_set, const Outcome& outcome,
           std::optional<Bytes> capacity, FunctionPlan& plan) {
  const auto conclude = [&](Status status, std::string reason) {
    plan.status = status;
    plan.reason = std::move(reason);
  };
  const Packing& packing = outcome.best.packing;
  Bytes room = 0;
  for (const Pool& pool : pool_set.pools) {
    room = capped_sum(room, std::min(pool.capacity.value_or(max_bytes), max_bytes));
  }
  room = std::min(room, capacity.value_or(max_bytes));
  if (packing.fault.empty() && plan.arena_bytes <= room) {
    return conclude(plan.gap_bytes() == 0 ? Status::optimal : Status::feasible, "");
  }
  if (const auto misfit = find_misfit(program, pool_set))
    return conclude(Status::infeasible, *misfit);
  const std::string subject = "function " + quote(program.name);
  if (plan.lower_bound_bytes > room) {
    return conclude(Status::infeasible, subject + " needs at least " +
                                            to_string(plan.lower_bound_bytes) + " bytes, " +
                                            to_string(plan.lower_bound_bytes - room) +
                                            " more than its capacity of " + to_string(room));
  }
  if (outcome.fault_is_proved) return conclude(Status::infeasible, packing.fault);
  if (!packing.fault.empty()) {
    return conclude(Status::unknown, packing.fault_is_proved
                                         ? "in the best order and sharing found, " + packing.fault
                                         : packing.fault);
  }
  conclude(Status::unknown, "no plan was found that fits " + subject + " in " + to_string(room) +
                                " bytes, and none was ruled out; the best takes " +
                                to_string(plan.arena_bytes));
}

Status overall_status(const Plan& plan) {
  for (const Status miss : {Status::infeasible, Status::unknown}) {
    for (const FunctionPlan& function : plan.functions) {
      if (function.status == miss) return miss;
    }
  }
  return plan.gap_bytes() == 0 ? Status::optimal : Status::feasible;
}

}  // namespace

FunctionPlan assemble(const Program& program, const PoolSet& pool_set, const Outcome& outcome,
                      bool reorder, std::optional<Bytes> capacity) {
  const Arrangement& arrangement = *outcome.best.arrangement;
  const FunctionPlan& packed = outcome.best.packing.plan;
  FunctionPlan plan{.name = program.name,
                    .algorithm = packed.algorithm,
                    .arena_bytes = packed.arena_bytes,
                    .lower_bound_bytes = outcome.lower_bound,
                    .pools = packed.pools,
                    .relative_to = reorder ? "all_orders" : "given_order"};
  for (const NodeId node : arrangement.order) plan.order.push_back(index(node));
  for (const ActionId id : arrangement.liveness.timeline) {
    plan.step_names.push_back(program.actions[id].label());
  }
  if (reorder) plan.added_dependencies = added_dependencies(program, arrangement.order);
  if (outcome.best.packing.valid) {
    const bool pools_were_chosen = pool_set.declared > 1 || pool_set.max_chunk;
    plan.order_lower_bound_bytes =
        std::max(pools_were_chosen ? 0 : packed.lower_bound_bytes, outcome.lower_bound);
    plan.buffers = rectangles(program, arrangement, packed.buffers);
    plan.tensors = place_tensors(program, pool_set, arrangement, packed.buffers);
  }
  judge(program, pool_set, outcome, capacity, plan);
  if (pool_set.is_single() && !plan.pools.empty()) {
    plan.pools[0].lower_bound_bytes = plan.lower_bound_bytes;
    plan.pools[0].status = plan.status;
  }
  return plan;
}

PlannedGraph plan_graph(const Graph& graph, const GraphOptions& graph_options, Options options,
                        StopAt stop_at) {
  options.alignment = options.alignment.value_or(program::default_alignment);
  static_cast<void>(memplan::plan(Problem{}, options));  // Refuses bad options before any work.
  pack::Clock clock(options);
  PlannedGraph result;
  program::check_dims(graph, graph_options.dims);
  result.programs = program::resolve(graph, graph_options, *options.alignment);
  const std::vector<Pool> pools = program::declared_pools(graph, graph_options);
  result.pool_set =
      make_pool_set(result.programs, pools, graph_options.max_chunk, *options.alignment);

  const std::optional<Bytes> capacity = options.capacity;
  PoolSet searched = result.pool_set;
  if (stop_at == StopAt::smallest) {
    options.capacity.reset();
    // Among several pools, the capacities say which tensors go where.
    if (searched.is_single()) searched.pools[0].capacity.reset();
  }

  // Assembling and replaying the plan take up to six times as long as resolving the graph did.
  const double end = options.time_limit.value_or(0) - 6 * clock.elapsed();
  Plan& plan = result.plan;
  bool all_placed = true;
  for (const Program& program : result.programs) {
    std::optional<double> deadline;
    if (options.time_limit) {
      const auto left = static_cast<double>(result.programs.size() - plan.functions.size());
      deadline = clock.elapsed() + (end - clock.elapsed()) / left;
      clock.set_deadline(*deadline);
    }
    const Outcome outcome =
        plan_function(program, searched, graph_options, options, clock, deadline);
    plan.functions.push_back(
        assemble(program, result.pool_set, outcome, graph_options.reorder, capacity));
    if (graph_options.describe_tensors)
      plan.functions.back().descriptions = describe_tensors(program);
    plan.arena_bytes = std::max(plan.arena_bytes, plan.functions.back().arena_bytes);
    plan.lower_bound_bytes = std::max(plan.lower_bound_bytes, outcome.lower_bound);
    result.arrangements.push_back(outcome.best.arrangement);
    all_placed = all_placed && outcome.best.packing.valid;
  }
  clock.rethrow_interrupt_error();
  plan.status = overall_status(plan);
  plan.interrupted = clock.interrupted();
  if (!all_placed) return result;

  const std::vector<Violation> violations =
      check::check_programs(result.programs, pools, plan, graph_options, *options.alignment);
  if (!violations.empty()) {
    throw std::logic_error("internal error: the plan failed its replay: " + violations[0].message);
  }
  return result;
}

}  // namespace graph

Plan plan(const Graph& graph, const GraphOptions& graph_options, const Options& options) {
  if (graph_options.allow_unknown) {
    throw InputError("a plan needs every size, so " + option("allow_unknown") +
                     " only applies to estimates");
  }
  return std::move(graph::plan_graph(graph, graph_options, options, graph::StopAt::first_fit).plan);
}

}  // namespace memplan
