// The stages of resolve(), in the order in which they run. Each throws InputError with a message
// that resolve() prefixes with the function's name.

#pragma once

#include <string_view>
#include <unordered_map>

#include "core/text.hpp"
#include "graph/program.hpp"

namespace memplan::graph {

using TensorNames = std::unordered_map<std::string_view, TensorId>;

/// The rule in force: the user's, then the operator's own, then the format's. An operator's own
/// "none" comes first, since that is how a reader says that sharing would be wrong there.
class RuleBook {
 public:
  RuleBook(const Graph& graph, const GraphOptions& options)
      : format_(graph.rules ? *graph.rules : onnx_rules()), user_(options.rules) {}

  [[nodiscard]] const Rule& find(const Operator& op) const;
  /// Restricting what an operator shares does not take away its side effects, so any table can say
  /// so.
  [[nodiscard]] bool has_side_effects(const Operator& op) const;

 private:
  const Rules& format_;
  const Rules& user_;
};

inline std::string describe(const Operator& op, std::size_t position) {
  return "operator " + std::to_string(position) + " (" + op.type +
         (op.name.empty() ? "" : " " + quote(op.name)) + ")";
}

/// Fills in each tensor's size, shape, pins and declared view.
[[nodiscard]] TensorNames declare_tensors(const Function& function, const Graph& graph,
                                          const GraphOptions& options, Program& program);

/// The positions of `ops` in the runnable order that is nearest to the listed one.
[[nodiscard]] std::vector<std::size_t> sort_operators(const std::vector<Operator>& ops,
                                                      const TensorNames& names,
                                                      const Program& program);

/// Few graphs need sorting, so flatten() first goes without, and throws this if that fails.
struct ReadTooEarly : std::exception {};

/// Turns operators and their regions into actions, checking that all they read is defined.
void flatten(const Function& function, const TensorNames& names, const RuleBook& rules, bool sort,
             Program& program);

/// Lists what each action may share. `alignment` divides the offset of every part.
void permit_sharing(const TensorNames& names, const RuleBook& rules, Bytes alignment,
                    Program& program);

}  // namespace memplan::graph
