// Splices regions into one list of actions. An operator with regions becomes, for each region, an
// entry, the region's own actions and an exit. Entries and exits read the operator's operands and
// captures, so ordinary liveness keeps those alive throughout, on every path and in every
// iteration.

#include <limits>
#include <unordered_set>

#include "core/arithmetic.hpp"
#include "core/containers.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "graph/passes.hpp"

namespace memplan::graph {
namespace {

constexpr std::size_t undefined = std::numeric_limits<std::size_t>::max();

bool outlives_calls(Role role) {
  return role == Role::weight || role == Role::state || role == Role::optimizer_state;
}

bool is_loop(const Operator& op) {
  return op.loop || op.type == "Loop" || op.type == "Scan" || op.type == "While";
}

class Flattener {
 public:
  Flattener(const TensorNames& names, const RuleBook& rules, bool sort, Program& program)
      : names_(names),
        rules_(rules),
        sort_(sort),
        program_(program),
        bindings_(program.tensors.size()) {}

  void run(const Function& function) {
    for (const TensorId id : program_.tensors.ids()) {
      if (outlives_calls(program_.tensors[id].role)) bindings_[id] = {.since = 0, .visible = true};
    }
    for (const std::string& name : function.inputs) {
      const TensorId id = find(name, "the input");
      if (program_.tensors[id].is_input) continue;
      if (!bindings_[id].visible) bind(id, 0);
      program_.tensors[id].is_input = true;
      program_.inputs.push_back(id);
    }
    program_.nodes.resize(function.ops.size());
    for (const std::size_t i : sequence(function.ops)) {
      const std::size_t first = program_.actions.size();
      add_operator(function.ops, i);
      program_.order.push_back(static_cast<NodeId>(i));
      program_.nodes[program_.order.back()].actions = {first, program_.actions.size()};
    }
    for (const std::string& name : function.outputs) {
      const TensorId id = find(name, "the output");
      if (!bindings_[id].visible) fail("the output " + quote(name) + " is never produced");
      program_.tensors[id].is_output = true;
      program_.outputs.push_back(id);
    }
  }

 private:
  struct Binding {
    /// The number of actions up to and including the one that first defines it.
    std::size_t since = undefined;
    bool visible = false;
    const Region* region = nullptr;
  };

  [[noreturn]] void fail(const std::string& problem) const {
    std::string where;
    for (const auto& [op, position] : path_) where += describe(*op, position) + ": ";
    throw InputError(where + problem);
  }

  [[nodiscard]] std::vector<std::size_t> sequence(const std::vector<Operator>& ops) const {
    if (sort_) return sort_operators(ops, names_, program_);
    std::vector<std::size_t> as_listed(ops.size());
    std::iota(as_listed.begin(), as_listed.end(), 0);
    return as_listed;
  }

  TensorId find(const std::string& name, const char* what) const {
    const auto found = names_.find(name);
    if (found == names_.end()) {
      fail(std::string(what) + " " + quote(name) + " is undefined: no tensor has that name");
    }
    return found->second;
  }

  void bind(TensorId id, std::size_t since) {
    bindings_[id] = {.since = since, .visible = true, .region = region_};
    TensorInfo& tensor = program_.tensors[id];
    if (tensor.role != Role::scratch) scope_.push_back(id);
    if (!tensor.declared->view) return;

    const TensorId base_id = find(tensor.declared->view->base, "the viewed tensor");
    if (base_id == id || !bindings_[base_id].visible) {
      fail(quote(tensor.name) + " is a view of a tensor that does not exist yet");
    }
    const TensorInfo& base = program_.tensors[base_id];
    const TensorInfo& root = program_.tensors[base.root];
    tensor.root = base.root;
    tensor.root_offset = capped_sum(base.root_offset, tensor.declared->view->offset);
    if (tensor.span == 0) tensor.root_offset = 0;
    if (root.why_unknown.empty() && tensor.root_offset + tensor.span > root.size) {
      fail("the view " + quote(tensor.name) + " reaches past the end of " + quote(root.name));
    }
  }

  void mutate(TensorId id, Action& action) {
    action.reads.push_back(id);
    action.mutates.push_back(id);
    program_.tensors[program_.tensors[id].root].mutated = true;
  }

  void write(TensorId id, Action& action) {
    Binding& binding = bindings_[id];
    const TensorInfo& tensor = program_.tensors[id];
    if (binding.since == undefined) {
      bind(id, program_.actions.size() + 1);
      action.writes.push_back(id);
      if (tensor.role == Role::scratch) program_.tensors[tensor.root].mutated = true;
      if (!tensor.declared->view) return;
      // The base may be another output of this same operator.
      const TensorId base = names_.at(tensor.declared->view->base);
      if (bindings_[base].since < binding.since) action.reads.push_back(base);
      return;
    }
    const bool called_again = !binding.visible && region_ && !region_->name.empty() &&
                              binding.region && binding.region->name == region_->name;
    if (called_again) {
      binding.visible = true;
      scope_.push_back(id);
    } else if (!outlives_calls(tensor.role) && tensor.role != Role::scratch) {
      fail(quote(tensor.name) + " is defined twice; list it in \"mutates\" to write to it again");
    }
    mutate(id, action);
  }

  void read(const std::string& name, Action& action) {
    const TensorId id = find(name, "the input");
    if (program_.tensors[id].role == Role::scratch) {
      write(id, action);
    } else if (bindings_[id].visible) {
      action.reads.push_back(id);
    } else if (bindings_[id].since != undefined) {
      fail(quote(name) + " belongs to a region, and cannot be seen outside it");
    } else if (!sort_) {
      throw ReadTooEarly();
    } else {
      fail(quote(name) + " is undefined: it is no input, weight or state, and nothing produces it");
    }
  }

  void write_outputs(const Operator& op, Action& action) {
    for (const std::string& name : op.outputs) {
      if (!name.empty()) write(find(name, "the output"), action);
    }
  }

  void add_scratch(const Operator& op, Action& action) {
    const Bytes size = op.scratch_bytes.value_or(0);
    if (size < 0 || size >= max_bytes) fail("its scratch bytes are out of range");
    if (size == 0) return;
    std::string name = action.label + ":scratch";
    while (names_.contains(name) || !scratch_names_.insert(name).second) {
      name += ":" + std::to_string(program_.actions.size());
    }
    const TensorId id =
        program_.tensors.add({.name = name, .role = Role::scratch, .size = size, .span = size});
    program_.tensors[id].root = id;
    if (!action.writes.empty()) program_.tensors[id].pool = device_pool(action.writes.front());
    bindings_.push_back({.since = program_.actions.size() + 1});
    action.writes.push_back(id);
  }

  [[nodiscard]] std::string device_pool(TensorId id) const {
    const TensorInfo& tensor = program_.tensors[id];
    return tensor.declared->device > 0 ? tensor.pool : "";
  }

  ActionId emit(Action action) {
    if (program_.actions.size() >= max_operators) {
      fail("the function has more than " + std::to_string(max_operators) + " operators");
    }
    return program_.actions.add(std::move(action));
  }

  void add_operator(const std::vector<Operator>& ops, std::size_t position) {
    const Operator& op = ops[position];
    path_.emplace_back(&op, position);
    for (const std::size_t earlier : op.after) {
      if (earlier >= position) fail("\"after\" may only list earlier operators");
    }
    Action action{
        .op = &op,
        .label = op.name.empty() ? op.type + "#" + std::to_string(position) : op.name,
        .side_effects = op.side_effects || op.outputs.empty() || rules_.has_side_effects(op)};
    for (const std::string& name : op.inputs) {
      if (!name.empty()) read(name, action);
    }
    for (const std::string& name : op.mutates) {
      if (!contains(op.inputs, name)) fail("it mutates " + quote(name) + ", which is not an input");
      mutate(find(name, "the input"), action);
    }
    const auto scratch = std::ssize(action.writes);
    write_outputs(op, action);
    std::rotate(action.writes.begin(), action.writes.begin() + scratch, action.writes.end());
    add_scratch(op, action);
    if (op.regions.empty()) {
      emit(std::move(action));
    } else {
      add_regions(op, std::move(action));
    }
    path_.pop_back();
  }

  /// `call` is what the operator would be without its regions. It becomes the first entry.
  void add_regions(const Operator& op, Action call) {
    if (path_.size() > max_region_depth) {
      throw InputError("regions are nested more than " + std::to_string(max_region_depth) +
                       " deep");
    }
    const std::size_t first = program_.actions.size();
    const std::vector<TensorId> results = call.writes;
    std::vector<TensorId> held = call.reads;
    std::vector<TensorId> carried;
    const Action boundary{.op = &op, .label = call.label};

    for (const TensorId id : results) bindings_[id].visible = false;
    Action entry = std::move(call);
    for (const Region& region : op.regions) {
      add_region(region, std::exchange(entry, boundary), boundary, carried);
    }
    for (const TensorId id : results) bindings_[id].visible = true;

    Action& opening = program_.actions[static_cast<ActionId>(first)];
    for (const ActionId inner : IdRange<ActionId>{first, program_.actions.size()}) {
      opening.side_effects = opening.side_effects || program_.actions[inner].side_effects;
      for (const TensorId id : program_.actions[inner].reads) {
        if (bindings_[id].since <= first) held.push_back(id);
      }
    }
    sort_unique(held);
    opening.reads = held;
    held.insert(held.end(), results.begin(), results.end());
    if (is_loop(op)) {
      for (const TensorId id : carried) program_.tensors[id].carried = true;
      held.insert(held.end(), carried.begin(), carried.end());
    }
    std::vector<TensorId>& closing_reads = program_.actions.back().reads;
    closing_reads.insert(closing_reads.end(), held.begin(), held.end());
  }

  void add_region(const Region& region, Action entry, Action exit, std::vector<TensorId>& inputs) {
    const Region* outer = std::exchange(region_, &region);
    const std::size_t outer_scope = scope_.size();
    for (const std::string& name : region.inputs) {
      inputs.push_back(find(name, "the region's input"));
      write(inputs.back(), entry);
    }
    emit(std::move(entry));
    for (const std::size_t i : sequence(region.ops)) add_operator(region.ops, i);
    for (const std::string& name : region.outputs) read(name, exit);
    emit(std::move(exit));
    for (; scope_.size() > outer_scope; scope_.pop_back()) bindings_[scope_.back()].visible = false;
    region_ = outer;
  }

  const TensorNames& names_;
  const RuleBook& rules_;
  bool sort_;
  Program& program_;
  IdVector<TensorId, Binding> bindings_;
  /// The visible tensors that operators defined, innermost last.
  std::vector<TensorId> scope_;
  /// The operator in hand and those around it, with their positions.
  std::vector<std::pair<const Operator*, std::size_t>> path_;
  const Region* region_ = nullptr;
  std::unordered_set<std::string> scratch_names_;
};

}  // namespace

void flatten(const Function& function, const TensorNames& names, const RuleBook& rules, bool sort,
             Program& program) {
  program.actions.reserve(function.ops.size());
  Flattener(names, rules, sort, program).run(function);
}

}  // namespace memplan::graph
