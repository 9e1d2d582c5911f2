#include "simulate/costs.hpp"

#include <algorithm>
#include <cmath>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace memplan {
namespace {

/// Eight to a node. docs/simulation.md gives the source of each figure.
struct Gpu {
  std::string_view name;
  double float32_tflops;
  double half_tflops;
  /// 0 if it has no 8-bit floats.
  double float8_tflops;
  Bytes memory_gigabytes;
  /// In gigabytes a second.
  double memory_bandwidth;
  double intra_node_bandwidth;
  double inter_node_bandwidth;
};

constexpr std::array gpus{Gpu{"a100", 19.5, 312, 0, 80, 2000, 300, 6.25},
                          Gpu{"h100", 67, 989, 1979, 80, 3350, 450, 50},
                          Gpu{"h200", 67, 989, 1979, 141, 4800, 450, 50},
                          Gpu{"b200", 80, 2250, 4500, 180, 8000, 900, 50}};

Topology describe(const Gpu& gpu) {
  Topology topology{.name = std::string(gpu.name),
                    .devices_per_node = 8,
                    .memory_bandwidth = gpu.memory_bandwidth * 1e9,
                    .flops = gpu.float32_tflops * 1e12,
                    .count_writes = true,
                    .memory_bytes = gpu.memory_gigabytes * 1'000'000'000,
                    .intra_node = Link{gpu.intra_node_bandwidth * 1e9, 3.4e-6},
                    .inter_node = Link{gpu.inter_node_bandwidth * 1e9, 9.6e-6}};
  const auto rate = [&](double tflops, std::initializer_list<const char*> dtypes) {
    for (const char* dtype : dtypes) topology.flops_by_dtype[dtype] = tflops * 1e12;
  };
  rate(gpu.half_tflops, {"float16", "bfloat16"});
  rate(gpu.float8_tflops > 0 ? gpu.float8_tflops : 2 * gpu.half_tflops, {"int8", "uint8"});
  if (gpu.float8_tflops > 0) rate(gpu.float8_tflops, {"float8_e4m3fn", "float8_e5m2"});
  return topology;
}

}  // namespace

std::vector<std::string> topology_names() {
  std::vector<std::string> names{Topology{}.name};
  for (const Gpu& gpu : gpus) names.emplace_back(gpu.name);
  return names;
}

Topology topology_preset(std::string_view name) {
  if (name == Topology{}.name) return {};
  std::string choices = Topology{}.name;
  for (const Gpu& gpu : gpus) {
    if (gpu.name == name) return describe(gpu);
    choices += ", " + std::string(gpu.name);
  }
  throw InputError("unknown topology " + quote(name) + "; choose from " + choices);
}

namespace sim {
namespace {

/// Bounds that keep every sum of times finite.
constexpr double max_seconds = 1e9;
constexpr double min_rate = 1;

void require(bool holds, const std::string& field, const std::string& rule) {
  if (!holds) throw InputError(field + " must be " + rule);
}

void check_rate(double rate, const std::string& field) {
  require(std::isfinite(rate) && rate >= min_rate, field, "a finite number of at least 1");
}

void check_seconds(double seconds, const std::string& field) {
  require(seconds >= 0 && seconds <= max_seconds, field, "between 0 and 1e9 seconds");
}

void check_count(std::optional<int> count, const std::string& field) {
  require(!count || (*count >= 1 && *count <= max_devices), field,
          "between 1 and " + std::to_string(max_devices));
}

void check_bytes(std::optional<Bytes> bytes, const std::string& field) {
  require(!bytes || (*bytes >= 0 && *bytes <= max_bytes), field, "between 0 and 2^61");
}

void check_link(const std::optional<Link>& link, const std::string& field) {
  if (!link) return;
  check_rate(link->bandwidth, field + ".bandwidth");
  check_seconds(link->latency, field + ".latency");
}

std::string operands_of(std::span<const graph::TensorInfo* const> inputs) {
  std::string text;
  for (const graph::TensorInfo* input : inputs) {
    if (!text.empty()) text += ' ';
    text += input->declared->dtype + '[';
    for (const std::int64_t length : input->shape) text += std::to_string(length) + ',';
    if (!input->shape.empty()) text.pop_back();
    text += ']';
  }
  return text;
}

}  // namespace

void validate(const Topology& topology) {
  check_count(topology.devices, "devices");
  check_count(topology.devices_per_node, "devices_per_node");
  check_seconds(topology.launch_seconds, "launch_seconds");
  check_rate(topology.memory_bandwidth, "memory_bandwidth");
  check_rate(topology.flops, "flops");
  for (const auto& [dtype, flops] : topology.flops_by_dtype) {
    if (!dtype_bits(dtype)) throw InputError("flops_by_dtype: unknown dtype " + quote(dtype));
    check_rate(flops, "flops_by_dtype." + dtype);
  }
  check_bytes(topology.memory_bytes, "memory_bytes");
  check_link(topology.intra_node, "intra_node");
  check_link(topology.inter_node, "inter_node");
  for (std::size_t i = 0; i < topology.links.size(); ++i) {
    const DirectLink& direct = topology.links[i];
    const std::string field = "links[" + std::to_string(i) + "]";
    check_link(Link{direct.bandwidth, direct.latency}, field);
    for (const int device : {direct.first, direct.second}) {
      if (device < 0 || device >= topology.devices.value_or(max_devices)) {
        throw InputError(field + " names the unknown device " + std::to_string(device));
      }
    }
  }
}

void validate(const std::vector<Cost>& costs) {
  for (std::size_t i = 0; i < costs.size(); ++i) {
    const Cost& cost = costs[i];
    const std::string field = "costs[" + std::to_string(i) + "]";
    check_seconds(cost.seconds, field + ".seconds");
    check_bytes(cost.bytes, field + ".bytes");
    check_count(cost.devices, field + ".devices");
    if (cost.name.empty() && cost.type.empty()) throw InputError(field + " needs a name or a type");
    if (!cost.bytes) continue;
    const bool has_size =
        cost.type == accumulate_type || cost.type == copy_type ||
        std::count(collective_types.begin(), collective_types.end(), cost.type) > 0;
    require(has_size, field + ".type", "Send, a collective, Accumulate or Copy, as it has bytes");
  }
}

Costs::Costs(const Topology& topology, const std::vector<Cost>& measured) : topology_(topology) {
  try {
    validate(topology);
  } catch (const InputError& error) {
    throw InputError("topology " + quote(topology.name) + ": " + error.what());
  }
  validate(measured);
  for (const DirectLink& direct : topology.links) {
    links_[std::minmax(direct.first, direct.second)] = {direct.bandwidth, direct.latency};
  }
  for (const Cost& cost : measured) {
    if (cost.bytes) {
      const bool is_local = cost.type == accumulate_type || cost.type == copy_type;
      curves_[{cost.type, is_local ? 1 : cost.devices}][*cost.bytes] = cost.seconds;
    } else if (!cost.name.empty()) {
      by_name_[cost.name] = cost.seconds;
    } else {
      by_type_[cost.type][cost.operands] = cost.seconds;
    }
  }
}

std::optional<double> Costs::measured(const graph::Action& action,
                                      std::span<const graph::TensorInfo* const> inputs) const {
  if (const auto named = by_name_.find(action.label); named != by_name_.end()) return named->second;
  const auto typed = by_type_.find(action.op->type);
  if (typed == by_type_.end()) return std::nullopt;
  auto found = typed->second.find(operands_of(inputs));
  if (found == typed->second.end()) found = typed->second.find("");
  return found == typed->second.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> Costs::measured(std::string_view type, int devices, Bytes bytes) const {
  const auto curve = curves_.find({type, devices});
  if (curve == curves_.end()) return std::nullopt;
  const auto above = curve->second.lower_bound(bytes);
  if (above == curve->second.begin()) return above->second;
  const auto [low_bytes, low_seconds] = *std::prev(above);
  if (above == curve->second.end()) {
    return low_seconds * static_cast<double>(bytes) /
           static_cast<double>(std::max<Bytes>(low_bytes, 1));
  }
  return std::lerp(
      low_seconds, above->second,
      static_cast<double>(bytes - low_bytes) / static_cast<double>(above->first - low_bytes));
}

double Costs::local(std::string_view type, Bytes bytes) const {
  const int passes = (type == accumulate_type ? 2 : 1) + (topology_.count_writes ? 1 : 0);
  return measured(type, 1, bytes)
      .value_or(topology_.launch_seconds +
                passes * static_cast<double>(bytes) / topology_.memory_bandwidth);
}

void Costs::require_device(int device) const {
  const int count = topology_.devices.value_or(max_devices);
  if (device >= count) {
    throw InputError("unknown device " + std::to_string(device) + ": the topology " +
                     quote(topology_.name) + " has only the devices 0 to " +
                     std::to_string(count - 1));
  }
}

int Costs::node(int device) const {
  return device / topology_.devices_per_node.value_or(max_devices);
}

Link Costs::link(int first, int second) const {
  if (const auto found = links_.find(std::minmax(first, second)); found != links_.end()) {
    return found->second;
  }
  const bool same_node = node(first) == node(second);
  const std::optional<Link>& shared = same_node ? topology_.intra_node : topology_.inter_node;
  if (shared) return *shared;
  throw InputError("missing link: the topology " + quote(topology_.name) +
                   " has no link between devices " + std::to_string(first) + " and " +
                   std::to_string(second) + "; give it \"" +
                   (same_node ? "intra_node" : "inter_node") + "\" or list one in \"links\"");
}

Ring Costs::ring(std::vector<int> devices) const {
  Ring ring{.devices = static_cast<int>(devices.size())};
  if (ring.devices < 2) return ring;
  std::sort(devices.begin(), devices.end());
  // Each device has its own way out of its node, so a collective runs a ring through each.
  std::map<int, int> members;
  for (const int device : devices) ++members[node(device)];
  int rails = ring.devices;
  for (const auto& entry : members) rails = std::min(rails, entry.second);

  ring.link = {.bandwidth = std::numeric_limits<double>::infinity(), .latency = 0};
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const int from = devices[i];
    const int to = devices[(i + 1) % devices.size()];
    const Link hop = link(from, to);
    const bool striped = node(from) != node(to) && !links_.contains(std::minmax(from, to));
    ring.link.bandwidth = std::min(ring.link.bandwidth, hop.bandwidth * (striped ? rails : 1));
    ring.link.latency += hop.latency / ring.devices;
  }
  return ring;
}

double Costs::send(int from, int to, Bytes bytes) const {
  if (from == to) return 0;
  const Link hop = link(from, to);
  return measured(type_name(Collective::send), 2, bytes)
      .value_or(hop.latency + static_cast<double>(bytes) / hop.bandwidth);
}

double Costs::around(Collective collective, const Ring& ring, Bytes bytes) const {
  const int hops = (collective == Collective::all_reduce ? 2 : 1) * (ring.devices - 1);
  const double piece = static_cast<double>(bytes) / ring.devices;
  return measured(type_name(collective), ring.devices, bytes)
      .value_or(hops * (ring.link.latency + piece / ring.link.bandwidth));
}

}  // namespace sim
}  // namespace memplan
