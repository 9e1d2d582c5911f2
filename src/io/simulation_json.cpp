// Topologies and costs, both ways, and the results of simulations and sweeps.

#include <utility>

#include "core/containers.hpp"
#include "io/documents.hpp"
#include "io/json.hpp"
#include "io/place.hpp"
#include "io/text.hpp"
#include "memplan/io.hpp"
#include "simulate/costs.hpp"

namespace memplan {
namespace {

using io::JsonNode;
using io::JsonWriter;
constexpr auto lines = JsonWriter::lines;
constexpr auto one_line = JsonWriter::one_line;

int small_integer(const JsonNode& node) {
  const std::int64_t value = node.integer();
  if (!std::in_range<int>(value)) node.fail("the number is out of range");
  return static_cast<int>(value);
}

Link link_from_json(const JsonNode& node) {
  node.refuse_misspellings({"first", "second", "bandwidth", "latency"});
  const std::optional<JsonNode> latency = node.find("latency");
  return {node["bandwidth"].number(), latency ? latency->number() : 0};
}

void read_links(const JsonNode& root, Topology& topology) {
  // Listing the links of a topology from scratch means that there are no others.
  if (root.find("links") && !root.find("preset")) topology.intra_node.reset();
  if (const auto node = root.find("intra_node")) topology.intra_node = link_from_json(*node);
  if (const auto node = root.find("inter_node")) topology.inter_node = link_from_json(*node);
  for (const JsonNode& node : root.list("links")) {
    const Link link = link_from_json(node);
    topology.links.push_back({small_integer(node["first"]), small_integer(node["second"]),
                              link.bandwidth, link.latency});
  }
}

Cost cost_from_json(const JsonNode& node) {
  node.refuse_misspellings({"seconds", "name", "type", "operands", "bytes", "devices"});
  Cost cost{.seconds = node["seconds"].number()};
  if (const auto name = node.find("name")) cost.name = name->string();
  if (const auto type = node.find("type")) cost.type = type->string();
  if (const auto operands = node.find("operands")) cost.operands = operands->string();
  if (const auto bytes = node.find("bytes")) cost.bytes = bytes->bytes();
  if (const auto devices = node.find("devices")) cost.devices = small_integer(*devices);
  return cost;
}

/// Writes an array that has an object on each line.
template <typename Items, typename Write>
void write_rows(JsonWriter& json, std::string_view key, const Items& items,
                const Write& write_members) {
  json.key(key).array(
      lines, items, [&](const auto& item) { json.object(one_line, [&] { write_members(item); }); });
}

template <typename T, typename Write>
void write_optional(JsonWriter& json, std::string_view key, const std::optional<T>& item,
                    const Write& write_members) {
  json.key(key);
  if (item) {
    json.object(one_line, [&] { write_members(*item); });
  } else {
    json.raw("null");
  }
}

void write_members(JsonWriter& json, const MemorySplit& split) {
  json.field("weights", split.weights).field("gradients", split.gradients);
  json.field("optimizer_state", split.optimizer_state).field("activations", split.activations);
  json.field("communication", split.communication);
}

void write_members(JsonWriter& json, const Parallelism& parallelism) {
  json.field("data_parallel", parallelism.data_parallel).field("stages", parallelism.stages);
  json.field("microbatches", parallelism.microbatches)
      .field("schedule", to_string(parallelism.schedule));
  json.field("shard", to_string(parallelism.shard))
      .key("stage_layers")
      .array(parallelism.stage_layers);
}

void write_caveats(JsonWriter& json, const std::vector<Unmodelled>& unmodelled,
                   const std::vector<std::string>& notes) {
  write_rows(json, "unmodelled", unmodelled,
             [&](const Unmodelled& it) { json.field("type", it.type).field("count", it.count); });
  json.key("notes").array(lines, notes, [&](const std::string& note) { json.value(note); });
}

void write_members(JsonWriter& json, const SimulatedDevice& device) {
  json.field("id", device.id).field("stage", device.stage).key("layers").array(device.layers);
  json.field("replica_of", device.replica_of).field("initial_bytes", device.initial_bytes);
  json.field("peak_bytes", device.peak_bytes).field("arena_bytes", device.arena_bytes);
  json.field("arena_lower_bound_bytes", device.arena_lower_bound_bytes);
  json.field("overhead_bytes", device.overhead_bytes).field("peak_seconds", device.peak_seconds);
  json.field("peak_operator", device.peak_operator);
  json.key("peak_split").object(one_line, [&] { write_members(json, device.peak_split); });
  write_rows(json, "peak_tensors", device.peak_tensors, [&](const LiveTensor& tensor) {
    json.field("name", tensor.name).field("size", tensor.size).field("used", tensor.used);
  });
  json.field("peak_microbatches", device.peak_microbatches);
  json.field("compute_seconds", device.compute_seconds);
  json.field("communication_seconds", device.communication_seconds);
  json.field("busy_seconds", device.busy_seconds).field("idle_seconds", device.idle_seconds);
  write_rows(json, "events", device.events, [&](const Event& event) {
    json.field("op", event.op).field("microbatch", event.microbatch).field("stream", event.stream);
    json.field("start_seconds", event.start_seconds).field("end_seconds", event.end_seconds);
    json.field("before_bytes", event.before_bytes).field("during_bytes", event.during_bytes);
    json.field("after_bytes", event.after_bytes);
  });
  write_rows(json, "memory", device.memory, [&](const MemorySample& sample) {
    write_members(json.field("seconds", sample.seconds), sample.split);
  });
}

}  // namespace

Topology parse_topology_json(std::string_view text, std::string_view source) {
  const JsonNode root = JsonNode::parse(text, source);
  root.expect_format("memplan.topology");
  root.refuse_misspellings({"preset", "name", "devices", "devices_per_node", "launch_seconds",
                            "memory_bandwidth", "flops", "flops_by_dtype", "count_writes",
                            "memory_bytes", "intra_node", "inter_node", "links"});
  Topology topology;
  if (const auto node = root.find("preset")) {
    const std::string preset = node->string();
    topology =
        io::at_place(std::string(source) + ": preset", [&] { return topology_preset(preset); });
  }
  const std::optional<JsonNode> name = root.find("name");
  topology.name = name ? name->string() : std::string(source);
  if (const auto node = root.find("devices")) topology.devices = small_integer(*node);
  if (const auto node = root.find("devices_per_node"))
    topology.devices_per_node = small_integer(*node);
  if (const auto node = root.find("launch_seconds")) topology.launch_seconds = node->number();
  if (const auto node = root.find("memory_bandwidth")) topology.memory_bandwidth = node->number();
  if (const auto node = root.find("flops")) topology.flops = node->number();
  if (const auto node = root.find("flops_by_dtype")) {
    for (const auto& [dtype, flops] : node->members())
      topology.flops_by_dtype[dtype] = flops.number();
  }
  if (const auto node = root.find("count_writes")) topology.count_writes = node->boolean();
  if (const auto node = root.find("memory_bytes")) topology.memory_bytes = node->bytes();
  read_links(root, topology);
  io::at_place(std::string(source), [&] { sim::validate(topology); });
  return topology;
}

std::vector<Cost> parse_costs_json(std::string_view text, std::string_view source) {
  const JsonNode root = JsonNode::parse(text, source);
  root.expect_format("memplan.costs");
  std::vector<Cost> costs;
  for (const JsonNode& node : root["costs"].elements()) costs.push_back(cost_from_json(node));
  io::at_place(std::string(source), [&] { sim::validate(costs); });
  return costs;
}

Topology read_topology(const std::filesystem::path& path) {
  const std::string name = path.string();
  if (contains(topology_names(), io::lowercase(name))) return topology_preset(io::lowercase(name));
  // A bare word that names no file is a misspelt preset.
  std::error_code ignored;
  if (name.find_first_of("./") == std::string::npos && !std::filesystem::exists(path, ignored)) {
    return topology_preset(name);
  }
  return parse_topology_json(io::read_text(path), name);
}

std::vector<Cost> read_costs(const std::filesystem::path& path) {
  return parse_costs_json(io::read_text(path), path.string());
}

std::string to_json(const Topology& topology) {
  JsonWriter json;
  const auto write_link = [&](const auto& link) {
    json.field("bandwidth", link.bandwidth).field("latency", link.latency);
  };
  json.object(lines, [&] {
    json.header("memplan.topology").field("name", topology.name).field("devices", topology.devices);
    json.field("devices_per_node", topology.devices_per_node)
        .field("launch_seconds", topology.launch_seconds);
    json.field("memory_bandwidth", topology.memory_bandwidth).field("flops", topology.flops);
    json.key("flops_by_dtype").object(one_line, [&] {
      for (const auto& [dtype, flops] : topology.flops_by_dtype) json.field(dtype, flops);
    });
    json.field("count_writes", topology.count_writes).field("memory_bytes", topology.memory_bytes);
    write_optional(json, "intra_node", topology.intra_node, write_link);
    write_optional(json, "inter_node", topology.inter_node, write_link);
    write_rows(json, "links", topology.links, [&](const DirectLink& link) {
      json.field("first", link.first).field("second", link.second);
      write_link(link);
    });
  });
  return json.finish();
}

std::string to_json(const std::vector<Cost>& costs) {
  JsonWriter json;
  json.object(lines, [&] {
    write_rows(json.header("memplan.costs"), "costs", costs, [&](const Cost& cost) {
      if (!cost.name.empty()) json.field("name", cost.name);
      if (!cost.type.empty()) json.field("type", cost.type);
      if (!cost.operands.empty()) json.field("operands", cost.operands);
      if (cost.bytes) json.field("bytes", cost.bytes).field("devices", cost.devices);
      json.field("seconds", cost.seconds);
    });
  });
  return json.finish();
}

std::string to_json(const Simulation& simulation) {
  JsonWriter json;
  json.object(lines, [&] {
    json.header("memplan.simulation").field("latency_seconds", simulation.latency_seconds);
    json.field("peak_bytes", simulation.peak_bytes).field("capacity", simulation.capacity);
    write_optional(json, "overflow", simulation.overflow, [&](const Overflow& overflow) {
      json.field("device", overflow.device)
          .field("operator_name", overflow.operator_name)
          .field("seconds", overflow.seconds);
      json.field("needed_bytes", overflow.needed_bytes);
    });
    json.field("topology", simulation.topology);
    write_optional(json, "parallelism", simulation.parallelism,
                   [&](const Parallelism& it) { write_members(json, it); });
    json.field("batch", simulation.batch).field("microbatch_size", simulation.microbatch_size);
    json.field("samples_per_second", simulation.samples_per_second);
    json.field("simulated_operators", simulation.simulated_operators);
    json.field("measured_operators", simulation.measured_operators);
    write_caveats(json, simulation.unmodelled, simulation.notes);
    json.key("devices").array(lines, simulation.devices, [&](const SimulatedDevice& device) {
      json.object(lines, [&] { write_members(json, device); });
    });
    write_rows(json, "operators", simulation.operators, [&](const SimulatedOperator& op) {
      json.field("name", op.name).field("type", op.type).field("phase", op.phase);
    });
  });
  return json.finish();
}

std::string to_json(const Sweep& sweep) {
  JsonWriter json;
  json.object(lines, [&] {
    json.header("memplan.sweep").field("devices", sweep.devices).field("batch", sweep.batch);
    json.field("capacity", sweep.capacity).field("topology", sweep.topology);
    json.field("interrupted", sweep.interrupted);
    write_caveats(json, sweep.unmodelled, sweep.notes);
    write_rows(json, "configurations", sweep.configurations, [&](const SweepEntry& entry) {
      json.key("parallelism").object(one_line, [&] { write_members(json, entry.parallelism); });
      json.field("microbatch_size", entry.microbatch_size)
          .field("latency_seconds", entry.latency_seconds);
      json.field("samples_per_second", entry.samples_per_second)
          .field("peak_device", entry.peak_device);
      json.field("peak_bytes", entry.peak_bytes);
      json.key("peak_split").object(one_line, [&] { write_members(json, entry.peak_split); });
      json.field("fits", entry.fits);
    });
  });
  return json.finish();
}

}  // namespace memplan
