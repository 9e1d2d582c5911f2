#include "simulate/stages.hpp"

#include <algorithm>
#include <set>

#include "core/containers.hpp"

namespace memplan::sim {
namespace {

constexpr auto forward = static_cast<std::size_t>(Phase::forward);
constexpr auto backward = static_cast<std::size_t>(Phase::backward);
constexpr auto optimizer = static_cast<std::size_t>(Phase::optimizer);

/// A stage under construction, with the slots of the model's values.
struct Draft : Stage {
  std::unordered_map<ValueId, Slot> shared_slots;
  std::unordered_map<ValueId, Slot> local_slots;
  /// The layer that holds each weight.
  std::unordered_map<ValueId, std::uint32_t> holders;
  /// By the whole gradient.
  std::map<ValueId, Gradient> terms;
  /// By phase: the position in `receives` of each local slot.
  std::array<std::unordered_map<Slot, std::size_t>, 2> received;
};

class Cutter {
 public:
  Cutter(const Model& model, const Layers& layers, const Parallelism& parallelism, Runtime runtime)
      : model_(model),
        layers_(layers),
        replicas_(parallelism.shard == Shard::none ? 1 : parallelism.data_parallel),
        whole_weights_(parallelism.shard == Shard::optimizer && runtime == Runtime::pytorch),
        drafts_(parallelism.stage_layers.size()),
        made_on_(model.program.tensors.size()),
        made_by_loss_(model.program.tensors.size()) {
    for (std::size_t stage = 0; stage < drafts_.size(); ++stage) {
      for (int i = 0; i < parallelism.stage_layers[stage]; ++i) {
        drafts_[stage].layers.push_back({.name = layers.names[places_.size()]});
        places_.push_back({stage, static_cast<std::uint32_t>(i)});
      }
    }
  }

  std::vector<Stage> run() && {
    std::vector<TaskId> updates;
    for (const TaskId id : model_.tasks.ids()) {
      if (model_.tasks[id].phase == Phase::optimizer) {
        updates.push_back(id);
      } else {
        add_work(id);
      }
    }
    add_unused();
    std::vector<Stage> stages;
    for (Draft& draft : drafts_) {
      list_gradients(draft);
      add_optimizer(draft, updates);
      stages.push_back(std::move(static_cast<Stage&>(draft)));
    }
    return stages;
  }

 private:
  struct Place {
    std::size_t stage;
    std::uint32_t layer;
  };

  [[nodiscard]] bool is_shared(ValueId id) const {
    return model_.values[id].resident && !model_.values[id].is_input;
  }

  static Slot slot_in(std::vector<Value>& values, std::unordered_map<ValueId, Slot>& slots,
                      ValueId id, const Value& value) {
    const auto [entry, is_new] = slots.try_emplace(id, static_cast<Slot>(values.size()));
    if (is_new) values.push_back(value);
    return entry->second;
  }

  Slot local_slot(Draft& draft, ValueId id) const {
    return slot_in(draft.local, draft.local_slots, id, model_.values[id]);
  }

  Slot shared_slot(Draft& draft, ValueId id, std::uint32_t layer) const {
    const Slot slot = slot_in(draft.shared, draft.shared_slots, id, model_.values[id]);
    if (model_.values[id].category != Category::weights) return slot;
    const auto [holder, is_new] = draft.holders.try_emplace(id, layer);
    if (is_new) {
      draft.layers[layer].weights.push_back(slot);
      draft.layers[layer].weight_bytes += model_.values[id].size;
    }
    if (!contains(draft.layers[layer].needs, holder->second)) {
      draft.layers[layer].needs.push_back(holder->second);
    }
    return slot;
  }

  void add_work(TaskId id) {
    const Task& task = model_.tasks[id];
    const auto [stage, layer] = places_[static_cast<std::size_t>(layers_.of_task[id])];
    Draft& draft = drafts_[stage];
    std::vector<Stage::Work>& pass = draft.work[static_cast<std::size_t>(task.phase)];
    const auto begin = static_cast<std::uint32_t>(draft.operands.size());
    for (const Operand& operand : model_.operands(id)) {
      if (task.releases) {
        add_if_local(draft, operand);
      } else if (is_shared(operand.value)) {
        draft.operands.push_back({shared_slot(draft, operand.value, layer), false, operand.writes});
      } else if (const std::optional<ValueId> gradient = layers_.gradient_of[operand.value];
                 gradient && task.phase == Phase::backward) {
        if (operand.writes) local_slot(draft, operand.value);
        if (!add_if_local(draft, operand)) continue;
        draft.terms[*gradient] = {.whole = *gradient,
                                  .local = draft.operands.back().slot,
                                  .after = pass.size(),
                                  .layer = layer};
      } else {
        add_activation(stage, task, operand);
      }
    }
    pass.push_back({static_cast<LabelId>(id), task.seconds, begin,
                    static_cast<std::uint32_t>(draft.operands.size()), layer, task.releases,
                    layers_.in_loss[index(id)]});
  }

  static bool add_if_local(Draft& draft, const Operand& operand) {
    const auto found = draft.local_slots.find(operand.value);
    if (found == draft.local_slots.end()) return false;
    draft.operands.push_back({found->second, true, operand.writes});
    return true;
  }

  void add_activation(std::size_t stage, const Task& task, const Operand& operand) {
    Draft& draft = drafts_[stage];
    const bool is_input = model_.values[operand.value].is_input;
    if (operand.defines) {
      made_on_[operand.tensor] = stage;
      made_by_loss_[index(operand.tensor)] = task.is_loss;
    } else if (made_on_[operand.tensor] && !is_input) {
      route(operand, *made_on_[operand.tensor], stage);
    }
    const Slot slot = local_slot(draft, operand.value);
    draft.operands.push_back({slot, true, operand.writes});
    if (task.is_loss && !made_by_loss_[index(operand.tensor)]) draft.results.push_back(slot);
  }

  void route(const Operand& operand, std::size_t from, std::size_t to) {
    const std::size_t direction = from < to ? forward : backward;
    for (; from != to; from = direction == forward ? from + 1 : from - 1) {
      if (!routed_.emplace(operand.tensor, from).second) continue;
      pass_on(operand, direction, drafts_[from],
              drafts_[direction == forward ? from + 1 : from - 1]);
    }
  }

  /// Only the tensor travels, which may be less than its value. Several views of one value travel
  /// as one message, of no more than the value's bytes.
  void pass_on(const Operand& operand, std::size_t direction, Draft& sender,
               Draft& receiver) const {
    const Bytes size = model_.program.tensors[operand.tensor].size;
    const bool is_copy = !receiver.local_slots.contains(operand.value);
    const Slot slot = local_slot(receiver, operand.value);
    Stage::Message& sent = sender.sends[direction];
    const auto [position, is_new] =
        receiver.received[direction].try_emplace(slot, sent.slots.size());
    if (is_new) {
      sent.slots.push_back(local_slot(sender, operand.value));
      sent.sizes.push_back(0);
      receiver.receives[direction].slots.push_back(slot);
    }
    Bytes& bytes = sent.sizes[position->second];
    bytes = std::max({bytes, size, std::min(bytes + size, model_.values[operand.value].size)});

    Value& copy = receiver.local[slot];
    if (is_copy)
      copy = {.label = static_cast<LabelId>(operand.tensor), .category = Category::communication};
    if (copy.category == Category::communication) copy.size = bytes;
  }

  /// What no pass uses is on the first stage.
  void add_unused() {
    for (const ValueId id : model_.values.ids()) {
      const ModelValue& value = model_.values[id];
      const bool is_state = value.category == Category::optimizer_state && layers_.weight_of[id];
      const bool is_used =
          !value.resident || is_state ||
          std::any_of(drafts_.begin(), drafts_.end(), [&](const Draft& draft) {
            return draft.shared_slots.contains(id) || draft.local_slots.contains(id);
          });
      if (is_used) continue;
      if (value.is_input) {
        local_slot(drafts_[0], id);
      } else {
        shared_slot(drafts_[0], id, 0);
      }
    }
  }

  void list_gradients(Draft& draft) const {
    for (auto [whole, gradient] : draft.terms) {
      gradient.shared = slot_in(draft.shared, draft.shared_slots, whole, model_.values[whole]);
      if (const auto holder = draft.holders.find(layers_.weight_of[whole].value_or(whole));
          holder != draft.holders.end()) {
        gradient.layer = holder->second;
      }
      Value& term = draft.local[gradient.local];
      term.category = Category::gradients;
      term.label = model_.values[whole].label;
      term.kept = false;
      draft.gradients.push_back(gradient);
    }
    std::stable_sort(draft.gradients.begin(), draft.gradients.end(),
                     [](const auto& a, const auto& b) { return a.after < b.after; });
    for (std::size_t i = 0; i < draft.gradients.size(); ++i) {
      draft.layers[draft.gradients[i].layer].gradients.push_back(i);
    }
  }

  /// The weights that this replica updates. ZeroRedundancyOptimizer deals them out whole, largest
  /// first, each to the replica that has least; this is the share of the one that ends with most.
  [[nodiscard]] std::set<ValueId> updated_weights(const Draft& draft) const {
    std::set<ValueId> all;
    for (const auto& entry : draft.holders) all.insert(entry.first);
    if (!whole_weights_) return all;
    std::vector<ValueId> trained;
    for (const Stage::Gradient& gradient : draft.gradients) {
      if (layers_.weight_of[gradient.whole]) trained.push_back(*layers_.weight_of[gradient.whole]);
    }
    std::sort(trained.begin(), trained.end(), [&](ValueId a, ValueId b) {
      return std::pair(-model_.values[a].size, a) < std::pair(-model_.values[b].size, b);
    });
    std::vector<std::pair<Bytes, std::set<ValueId>>> shares(static_cast<std::size_t>(replicas_));
    const auto smaller = [](const auto& a, const auto& b) { return a.first < b.first; };
    for (const ValueId weight : trained) {
      auto& least = *std::min_element(shares.begin(), shares.end(), smaller);
      least.first += model_.values[weight].size;
      least.second.insert(weight);
    }
    return std::max_element(shares.begin(), shares.end(), smaller)->second;
  }

  /// Each operator runs on the operands whose weights are updated here, and takes that share of its
  /// time. One that belongs to no weight runs everywhere.
  void add_optimizer(Draft& draft, const std::vector<TaskId>& updates) const {
    const std::set<ValueId> weights = updated_weights(draft);
    const int pieces = whole_weights_ ? 1 : replicas_;
    const auto slot_of = [&](ValueId id) {
      Value value = model_.values[id];
      if (layers_.weight_of[id]) value.size = shard_of(value.size, pieces);
      if (pieces > 1) value.group = no_group;
      return slot_in(draft.shared, draft.shared_slots, id, value);
    };
    for (const ValueId id : model_.values.ids()) {
      if (model_.values[id].category == Category::optimizer_state &&
          weights.contains(layers_.weight_of[id].value_or(id))) {
        slot_of(id);
      }
    }
    for (const TaskId id : updates) {
      const Task& task = model_.tasks[id];
      const auto begin = static_cast<std::uint32_t>(draft.operands.size());
      // Each counts one more than its bytes, so that an empty weight's operators still run.
      double all = 0;
      double here = 0;
      for (const Operand& operand : model_.operands(id)) {
        const std::optional<ValueId> weight = layers_.weight_of[operand.value];
        const bool is_known = draft.shared_slots.contains(operand.value);
        const double bytes =
            weight ? static_cast<double>(model_.values[operand.value].size + 1) : 0;
        all += bytes;
        if (weight && !weights.contains(*weight) && !(task.releases && is_known)) continue;
        here += bytes;
        if (is_known || (!task.releases && (operand.defines || is_shared(operand.value)))) {
          draft.operands.push_back({slot_of(operand.value), false, operand.writes});
        } else {
          add_if_local(draft, operand);
        }
      }
      if (all > 0 && here == 0 && !task.releases) {
        draft.operands.resize(begin);
        continue;
      }
      const double launch = std::min(task.seconds, model_.costs.topology().launch_seconds);
      const double share = all > 0 ? here / all / pieces : 1;
      draft.work[optimizer].push_back(
          {static_cast<LabelId>(id), launch + (task.seconds - launch) * share, begin,
           static_cast<std::uint32_t>(draft.operands.size()), 0, task.releases});
    }
  }

  const Model& model_;
  const Layers& layers_;
  /// How many replicas share the optimizer's work.
  int replicas_;
  bool whole_weights_;
  std::vector<Draft> drafts_;
  /// By layer.
  std::vector<Place> places_;
  IdVector<graph::TensorId, std::optional<std::size_t>> made_on_;
  std::vector<bool> made_by_loss_;
  /// Each tensor, with the stages that send it on.
  std::set<std::pair<graph::TensorId, std::size_t>> routed_;
};

}  // namespace

std::vector<Stage> cut(const Model& model, const Layers& layers, const Parallelism& parallelism,
                       Runtime runtime) {
  return Cutter(model, layers, parallelism, runtime).run();
}

}  // namespace memplan::sim
