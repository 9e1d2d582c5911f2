// Small graphs as literals, and questions about their plans.

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "memplan/estimate.hpp"

namespace memplan::test {

using Names = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;
using Attributes = decltype(Operator::attributes);

/// Tensors are uint8 unless a test changes that, so a shape's product is its size.
class Builder {
 public:
  explicit Builder(std::string name = "main") { function.name = std::move(name); }

  Tensor& declare(const std::string& name, Shape shape, Role role = Role::activation) {
    return function.tensors.emplace_back(
        Tensor{.name = name, .dtype = "uint8", .shape = std::move(shape), .role = role});
  }

  Tensor& input(const std::string& name, Shape shape) {
    function.inputs.push_back(name);
    return declare(name, std::move(shape));
  }

  /// Declares the output, and returns the operator without adding it: for regions.
  Operator make(const std::string& type, Names inputs, const std::string& output, Shape shape,
                Attributes attributes = {}) {
    declare(output, std::move(shape));
    return {.type = type,
            .inputs = std::move(inputs),
            .outputs = {output},
            .attributes = std::move(attributes)};
  }

  Operator& op(const std::string& type, Names inputs, const std::string& output, Shape shape,
               Attributes attributes = {}) {
    return function.ops.emplace_back(
        make(type, std::move(inputs), output, std::move(shape), std::move(attributes)));
  }

  Tensor& tensor(const std::string& name) {
    return *std::find_if(function.tensors.begin(), function.tensors.end(),
                         [&](const Tensor& candidate) { return candidate.name == name; });
  }

  Graph returning(Names outputs) {
    function.outputs = std::move(outputs);
    return {.functions = {function}};
  }

  Function function;
};

inline Plan plan_at(const Graph& graph, Sharing sharing, bool reorder = false,
                    Bytes alignment = 1) {
  return plan(graph, {.sharing = sharing, .reorder = reorder},
              {.alignment = alignment, .effort = 0.05, .threads = 1});
}

inline TensorPlacement& placement(Plan& plan, const std::string& name, std::size_t function = 0) {
  for (TensorPlacement& tensor : plan.functions.at(function).tensors) {
    if (tensor.name == name) return tensor;
  }
  throw std::out_of_range("the plan has no tensor " + name);
}

inline bool share_bytes(Plan plan, const std::string& first, const std::string& second) {
  const TensorPlacement& a = placement(plan, first);
  const TensorPlacement& b = placement(plan, second);
  return a.pool == b.pool && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

/// The checker's complaints about `plan` once `name` has moved to `offset`, joined.
inline std::string complaints(const Graph& graph, Plan plan, Sharing sharing,
                              const std::string& name, Bytes offset) {
  placement(plan, name).offset = offset;
  plan.functions[0].pools.clear();
  std::string text;
  for (const Violation& violation : verify(graph, plan, {.sharing = sharing}, 1)) {
    text += violation.message + "\n";
  }
  return text;
}

/// The message with which planning refuses the graph.
inline std::string refusal(const Graph& graph, const GraphOptions& options = {}) {
  try {
    static_cast<void>(plan(graph, options));
  } catch (const InputError& error) {
    return error.what();
  }
  return "it was accepted";
}

}  // namespace memplan::test
