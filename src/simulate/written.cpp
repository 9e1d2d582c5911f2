#include "simulate/written.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace memplan::sim {
namespace {

/// One input or output of a collective.
struct Part {
  const graph::TensorInfo* tensor;
  int device;

  [[nodiscard]] std::string describe() const {
    return quote(tensor->name) + " on device " + std::to_string(device) + " has " +
           std::to_string(tensor->size) + " bytes of " + tensor->declared->dtype;
  }
};

using Parts = std::vector<Part>;

[[noreturn]] void mismatch(const std::string& cause) {
  throw InputError("mismatched collective: " + cause);
}

Bytes total_bytes(const Parts& parts) {
  Bytes total = 0;
  for (const Part& part : parts) total += part.tensor->size;
  return total;
}

std::vector<int> devices_of(const Parts& parts, const std::string& what) {
  std::vector<int> devices;
  for (const Part& part : parts) devices.push_back(part.device);
  std::sort(devices.begin(), devices.end());
  if (devices.empty()) mismatch("it has no " + what);
  if (const auto twice = std::adjacent_find(devices.begin(), devices.end());
      twice != devices.end()) {
    mismatch("it has two " + what + "s on device " + std::to_string(*twice));
  }
  return devices;
}

void require_one(const Parts& parts, const std::string& what) {
  if (parts.size() != 1)
    mismatch("it takes one " + what + ", but has " + std::to_string(parts.size()));
}

void require_equal_sizes(const Part& first, const Parts& others) {
  for (const Part& other : others) {
    if (other.tensor->size != first.tensor->size)
      mismatch(first.describe() + ", but " + other.describe());
  }
}

/// Each of `wholes` must be all of `pieces`.
void require_sum(const Parts& pieces, const Parts& wholes) {
  const Bytes total = total_bytes(pieces);
  for (const Part& whole : wholes) {
    if (whole.tensor->size != total) {
      mismatch(whole.describe() + ", but its parts add up to " + std::to_string(total));
    }
  }
}

void check(Collective collective, const Parts& inputs, const Parts& outputs) {
  const std::vector<int> sources = devices_of(inputs, "input");
  const std::vector<int> targets = devices_of(outputs, "output");
  for (const Parts* parts : {&inputs, &outputs}) {
    for (const Part& part : *parts) {
      if (part.tensor->declared->dtype != inputs[0].tensor->declared->dtype) {
        mismatch(inputs[0].describe() + ", but " + part.describe());
      }
    }
  }
  const auto is_any = [&](auto... kinds) { return ((collective == kinds) || ...); };
  using enum Collective;
  if (is_any(send, broadcast, scatter)) require_one(inputs, "input");
  if (is_any(send, gather, reduce)) require_one(outputs, "output");
  if (is_any(all_reduce, all_gather, reduce_scatter) && sources != targets) {
    std::vector<int> odd;
    std::set_symmetric_difference(sources.begin(), sources.end(), targets.begin(), targets.end(),
                                  std::back_inserter(odd));
    mismatch("each device needs one input and one output, but device " + std::to_string(odd[0]) +
             " has only one of them");
  }
  if (is_any(all_gather, gather)) {
    require_sum(inputs, outputs);
  } else if (is_any(reduce_scatter, scatter)) {
    require_equal_sizes(inputs[0], inputs);
    require_sum(outputs, inputs);
  } else {
    require_equal_sizes(inputs[0], inputs);
    require_equal_sizes(inputs[0], outputs);
  }
}

/// The time that each device spends in a collective.
std::map<int, double> durations(const Costs& costs, Collective collective, const Parts& inputs,
                                const Parts& outputs) {
  using enum Collective;
  std::map<int, double> seconds;
  const Bytes whole = std::max(inputs[0].tensor->size, outputs[0].tensor->size);
  if (collective == all_reduce || collective == all_gather || collective == reduce_scatter) {
    const std::vector<int> devices = devices_of(inputs, "input");
    const double around = costs.around(collective, costs.ring(devices), whole);
    for (const int device : devices) seconds[device] = around;
    return seconds;
  }
  // The root exchanges with each of the others, over its own link, and waits for the slowest.
  const bool inward = collective == gather || collective == reduce;
  const int root = (inward ? outputs : inputs)[0].device;
  double& slowest = seconds[root];
  for (const Part& part : inward ? inputs : outputs) {
    if (part.device == root) continue;
    seconds[part.device] = costs.send(root, part.device, part.tensor->size);
    slowest = std::max(slowest, seconds[part.device]);
  }
  if (const auto measured =
          costs.measured(type_name(collective), static_cast<int>(seconds.size()), whole)) {
    for (auto& entry : seconds) entry.second = *measured;
  }
  return seconds;
}

class Runner {
 public:
  Runner(const Model& model, bool communication_stream) : model_(model) {
    for (const int id : model.devices) devices_.emplace_back(id, communication_stream);
    if (devices_.size() == 1) {
      devices_[0].reserve(model.tasks.size(), 3 * model.tasks.size(), model.values.size());
    }
    std::vector<bool> received(model.values.size());
    for (const TaskId id : model.tasks.ids()) {
      if (!model.tasks[id].collective) continue;
      for (const Operand& operand : model.operands(id)) {
        if (operand.defines && operand.writes) received[index(operand.value)] = true;
      }
    }
    homes_.reserve(model.values.size());
    for (const ValueId id : model.values.ids()) {
      Value value = model.values[id];
      if (received[index(id)] && value.category == Category::activations) {
        value.category = Category::communication;
      }
      Device& home = device(model.values[id].device);
      homes_.push_back({&home, home.add(value)});
    }
  }

  std::vector<Device> run() && {
    for (const TaskId id : model_.tasks.ids()) {
      try {
        run(id);
      } catch (const InputError& error) {
        throw InputError(model_.describe(id) + ": " + error.what());
      }
    }
    return std::move(devices_);
  }

 private:
  struct Home {
    Device* device;
    ValueId value;
  };

  Device& device(int id) {
    const auto found = std::lower_bound(model_.devices.begin(), model_.devices.end(), id);
    return devices_[static_cast<std::size_t>(found - model_.devices.begin())];
  }

  void run(TaskId id) {
    const Task& task = model_.tasks[id];
    const std::span<const Operand> operands = model_.operands(id);
    if (task.releases) {
      for (const Operand& operand : operands)
        homes_[operand.value].device->hold(homes_[operand.value].value);
      return;
    }
    if (task.collective) return communicate(id, *task.collective);

    Device* home = operands.empty() ? devices_.data() : homes_[operands[0].value].device;
    uses_.clear();
    for (const Operand& operand : operands) {
      if (homes_[operand.value].device != home) return span_devices(id, operands[0], operand);
      uses_.push_back({homes_[operand.value].value, operand.writes});
    }
    home->compute(static_cast<LabelId>(id), no_microbatch, task.seconds, uses_);
  }

  [[nodiscard]] Part part(const Operand& operand) const {
    return {&model_.program.tensors[operand.tensor], model_.values[operand.value].device};
  }

  void communicate(TaskId id, Collective collective) {
    Parts inputs;
    Parts outputs;
    for (const Operand& operand : model_.operands(id)) {
      if (part(operand).tensor->role == Role::scratch) continue;
      (operand.defines || operand.writes ? outputs : inputs).push_back(part(operand));
    }
    // One that works in place may also name its results, as views of what it mutates.
    const std::size_t mutated = model_.tasks[id].action->mutates.size();
    if (mutated > 0 && outputs.size() == 2 * mutated) outputs.resize(mutated);
    check(collective, inputs, outputs);
    transfer(id, durations(model_.costs, collective, inputs, outputs));
  }

  /// An operator of an unknown type may be a collective of the user's own.
  void span_devices(TaskId id, const Operand& here, const Operand& elsewhere) {
    const Task& task = model_.tasks[id];
    if (task.modelled && !task.measured && task.action->op->regions.empty()) {
      throw InputError(
          quote(part(here).tensor->name) + " is on device " + std::to_string(part(here).device) +
          ", but " + quote(part(elsewhere).tensor->name) + " is on device " +
          std::to_string(part(elsewhere).device) + "; only a Send or a collective joins devices");
    }
    std::map<int, double> seconds;
    for (const Operand& operand : model_.operands(id)) seconds[part(operand).device] = task.seconds;
    transfer(id, seconds);
  }

  void transfer(TaskId id, const std::map<int, double>& durations) {
    const Task& task = model_.tasks[id];
    std::map<int, std::vector<Use>> uses;
    for (const Operand& operand : model_.operands(id)) {
      uses[part(operand).device].push_back({homes_[operand.value].value, operand.writes});
    }
    double start = 0;
    for (const auto& entry : durations) start = std::max(start, device(entry.first).ready());
    for (const auto& [where, seconds] : durations) {
      device(where).transfer(static_cast<LabelId>(id), no_microbatch, start,
                             task.measured ? task.seconds : seconds, uses[where]);
    }
  }

  const Model& model_;
  std::vector<Device> devices_;
  IdVector<ValueId, Home> homes_;
  std::vector<Use> uses_;
};

}  // namespace

std::vector<Device> run_as_written(const Model& model, bool communication_stream) {
  return Runner(model, communication_stream).run();
}

}  // namespace memplan::sim
