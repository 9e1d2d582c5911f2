#include <algorithm>
#include <map>

#include "memplan/io.hpp"
#include "report/html.hpp"

namespace memplan::report {
namespace {

constexpr std::size_t most_events = 40'000;

/// Joins runs of up to `run` events that share a stream, a phase and a microbatch.
std::vector<Event> join_events(const std::vector<Event>& events, std::size_t run,
                               std::vector<SimulatedOperator>& operators,
                               std::map<std::size_t, std::size_t>& joined_names) {
  struct Open {
    std::size_t index = 0;
    std::size_t length = 0;
  };
  std::map<int, Open> open;  // By stream.
  std::vector<Event> joined;
  for (const Event& event : events) {
    auto& [index, length] = open[event.stream];
    if (length == 0 || length == run || joined[index].microbatch != event.microbatch ||
        operators[joined[index].op].phase != operators[event.op].phase) {
      index = joined.size();
      length = 1;
      joined.push_back(event);
      continue;
    }
    Event& whole = joined[index];
    if (++length == 2) {
      const auto [name, added] = joined_names.emplace(whole.op, operators.size());
      if (added) {
        operators.push_back(
            {operators[whole.op].name + " and what follows", "", operators[whole.op].phase});
      }
      whole.op = name->second;
    }
    whole.end_seconds = event.end_seconds;
    whole.during_bytes = std::max(whole.during_bytes, event.during_bytes);
    whole.after_bytes = event.after_bytes;
  }
  return joined;
}

/// Keeps the fullest of each `run` samples, and the last, which holds until the next run.
std::vector<MemorySample> thin_samples(const std::vector<MemorySample>& samples, std::size_t run) {
  std::vector<MemorySample> kept;
  for (auto first = samples.begin(); first != samples.end();) {
    const auto end = first + std::min(static_cast<std::ptrdiff_t>(run), samples.end() - first);
    const auto fullest = std::ranges::max_element(
        first, end, {}, [](const MemorySample& sample) { return sample.split.total(); });
    kept.push_back(*fullest);
    if (fullest + 1 != end) kept.push_back(*(end - 1));
    first = end;
  }
  return kept;
}

}  // namespace

std::string to_html(Simulation simulation, std::string_view title) {
  std::size_t events = 0;
  for (const SimulatedDevice& device : simulation.devices) events += device.events.size();
  if (events > most_events) {
    const std::size_t run = (events / most_events) + 1;
    std::map<std::size_t, std::size_t> joined_names;
    for (SimulatedDevice& device : simulation.devices) {
      device.events = join_events(device.events, run, simulation.operators, joined_names);
      device.memory = thin_samples(device.memory, 4 * run);
    }
    simulation.notes.push_back("This page draws up to " + std::to_string(run) +
                               " operators as one. The trace has every one.");
  }
  return page_for(to_json(simulation), title);
}

std::string to_html(const Sweep& sweep, std::string_view title) {
  return page_for(to_json(sweep), title);
}

}  // namespace memplan::report
