// TFLite models, and arenas for TFLite Micro. Link memplan::memplan.
//
// The runtime's arena has a head, for tensors and kernel scratch, and a tail, for what outlives an
// invocation. A plan, and so Options::capacity, covers the head alone; estimate() gives the whole.
// Everything here throws InputError, naming the model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memplan/estimate.hpp"
#include "memplan/graph.hpp"

namespace memplan::tflite {

/// Whose loop order and scratch needs to assume.
enum class Kernels : std::uint8_t {
  unknown,    ///< Any build. Scratch is left to the runtime, and Sharing::overlap is refused.
  reference,  ///< TFLite Micro's portable kernels.
  cmsis_nn,   ///< Arm's, for any core. Outputs never partly cover inputs.
};

[[nodiscard]] std::string_view to_string(Kernels kernels);

struct ModelData;

/// A verified model file. Copies are cheap.
class Model {
 public:
  /// `name` is for messages. The only symbol that `dims` can bind is "batch", the inputs' dynamic
  /// first axis. Unbound, it keeps its stored length, as it does in TFLite Micro.
  explicit Model(std::string file, std::string name = "model", const Dims& dims = {});

 private:
  friend struct ModelData;
  std::shared_ptr<const ModelData> data_;
};

/// One function for subgraph 0 and for each other subgraph that nothing calls. Scratch is left out.
[[nodiscard]] Graph to_graph(const Model& model, Kernels kernels = Kernels::unknown);

/// With known kernels, the arena is the head that the runtime reports for the written model. With
/// the whole suite it is never larger than the stock planner's.
[[nodiscard]] Plan plan(const Model& model, Kernels kernels = Kernels::unknown,
                        const GraphOptions& graph_options = {}, const Options& options = {});

/// Replays a plan for the model, as verify() does for a graph.
[[nodiscard]] std::vector<Violation> verify(const Model& model, const Plan& plan,
                                            Kernels kernels = Kernels::unknown,
                                            const GraphOptions& graph_options = {},
                                            Bytes alignment = 16);

struct PlannedModel {
  std::string file{};
  /// Sentences for the user: how the head compares with the stock one, and which builds may run it.
  std::vector<std::string> notes{};
};

/// The model with `plan` as its offline plan, and its operators in the plan's order. All else in
/// the file is kept. Pass the kernels and options that the plan was made with.
[[nodiscard]] PlannedModel embed(const Model& model, const Plan& plan,
                                 Kernels kernels = Kernels::unknown,
                                 const GraphOptions& graph_options = {});

/// What to hold an offline plan to. Where nothing is set, what embed() recorded applies; for
/// another tool's plan, views and unknown kernels do.
struct Target {
  std::optional<Sharing> sharing{};
  std::optional<Kernels> kernels{};
  Rules rules{};
  Bytes alignment = 16;
};

struct Verdict {
  /// Empty if the plan is valid.
  std::vector<Violation> violations{};
  /// The head that the plan leads to, unless it is too malformed to have one.
  std::optional<Bytes> arena_bytes{};
  std::vector<std::string> notes{};
};

/// Checks the offline plan that the model holds, whoever wrote it. Throws if there is none.
[[nodiscard]] Verdict verify(const Model& model, const Target& target = {});

enum class Certainty : std::uint8_t { exact, estimated, unknown };

[[nodiscard]] std::string_view to_string(Certainty certainty);

struct Figure {
  /// Unset exactly if the certainty is unknown.
  std::optional<Bytes> bytes{};
  Certainty certainty = Certainty::unknown;
};

struct ArenaEstimate {
  /// Its unplanned and live bytes count tensors alone; its plan is that of plan().
  Estimate tensors{};
  Kernels kernels = Kernels::unknown;
  /// The head under the runtime's own planner, and under ours.
  Figure stock_head{};
  Figure head{};
  /// The most that one operator asks for. Both heads include it, if it is known.
  Figure scratch{};
  /// The tail, on a 64-bit target. A 32-bit one needs less.
  Figure persistent{};
  /// What the runtime needs beside the tail while it prepares and plans. The head reuses it.
  Figure startup{};
  /// A whole arena in which the model loads: under the runtime's own planner, and after embed().
  Figure stock_minimum_arena{};
  Figure minimum_arena{};
  std::vector<std::string> notes{};
};

[[nodiscard]] ArenaEstimate estimate(const Model& model, Kernels kernels = Kernels::unknown,
                                     const GraphOptions& graph_options = {},
                                     const Options& options = {});

}  // namespace memplan::tflite
