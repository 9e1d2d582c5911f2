// `memplan plan` and `memplan estimate`: one search, and two views of its result.

#include <fmt/core.h>

#include "cli/flags.hpp"
#include "cli/outputs.hpp"
#include "cli/search.hpp"
#include "io/number.hpp"
#include "io/text.hpp"
#include "memplan/io.hpp"
#include "report/html.hpp"
#include "report/summary.hpp"

namespace memplan::cli {
namespace {

struct Request {
  std::filesystem::path path;
  Settings settings;
  Outputs outputs;
  bool json = false;
  /// The dimension to maximize, or nothing.
  std::string maximize;
};

Flags shared_flags(Request& request) {
  return join({{input_argument(request.path), json_flag(request.json)},
               output_flags(request.outputs),
               constraint_flags(request.settings),
               search_flags(request.settings.options),
               graph_flags(request.settings)});
}

std::unique_ptr<Input> open(const Request& request, const Host& host) {
  require_kernels_for_overlap(request.settings);
  std::unique_ptr<Input> input = open_for(request.path, request.settings, host);
  check_outputs(request.outputs, *input);
  return input;
}

/// Advice costs further plans, so it is worked out only for a person who will read it.
report::Context context_for(const Request& request, const Input& input, const Search& search,
                            const Plan& plan) {
  report::Context context = input.context(search.settings());
  if (!request.json || !request.outputs.html.empty())
    context.trials = search.run_trials(input, plan);
  return context;
}

/// A plan that fits --capacity is easily taken for a program that fits the device.
void explain_capacity(report::Page& page, const Assessment& result, const Settings& settings) {
  const Plan& plan = result.estimate.plan;
  const std::optional<Bytes> capacity = settings.options.capacity;
  if (!settings.capacity_note.empty()) return page.line(settings.capacity_note);
  if (!capacity || !result.footprint || !report::fits(plan.status)) return;
  const Bytes total = result.footprint->total(plan.arena_bytes);
  if (total <= *capacity) return;
  page.line(
      fmt::format("--capacity limits the plan alone. With {} the need is {}, which is more; "
                  "--total-capacity counts both.",
                  result.footprint->what, io::format_size(total)));
}

/// Writes the files, then prints `result`: its JSON, or else `page` and its text.
Exit deliver(const Request& request, const Input& input, const Search& search,
             const report::Context& context, const Assessment& result, const report::Page& page) {
  const Plan& plan = result.estimate.plan;
  const auto notes = write_outputs(request.outputs, input, search.settings(), plan, context);
  if (!request.outputs.html.empty()) {
    write_output(request.outputs.html,
                 report::to_html(search.with_all_attempts(input, plan), context));
  }
  report::Page ending(false);
  if (request.json) report::explain_misfit(ending, result.estimate, context);
  explain_capacity(ending, result, search.settings());
  for (const std::string& note : notes) ending.line(note);
  if (request.json) {
    print(result.json);
    print_error(ending.text());  // Standard output holds the document alone.
  } else {
    print(page.text());
    for (const std::string& part : {result.text, ending.text()})
      print(part.empty() ? "" : "\n" + part);
  }
  // What was left out could take any amount, so a fit is neither found nor ruled out.
  const bool undecided = !result.estimate.complete && search.settings().options.capacity;
  const Exit status = exit_for(plan);
  return status == Exit::done && undecided ? Exit::not_found : status;
}

Exit run_plan(const Request& request, const Host& host) {
  const std::unique_ptr<Input> input = open(request, host);
  Search search(input->limited(request.settings));
  Assessment result;
  Estimate& estimate = result.estimate;
  if (request.json) {
    estimate.plan = input->plan(search.settings());
    result.json = to_json(estimate.plan);
  } else {
    Assessment full = input->estimate(search.settings());
    result = {.estimate = std::move(full.estimate), .footprint = std::move(full.footprint)};
  }
  search.finish();
  for (const std::string& note : input->notes(search.settings())) warn(note);
  const report::Context context = context_for(request, *input, search, estimate.plan);
  report::Page page = new_page();
  report::summarize_plan(page, estimate, context);
  return deliver(request, *input, search, context, result, page);
}

Exit run_pte_estimate(const Request& request, const Host& host) {
  const std::string name = request.path.string();
  if (!host.estimate_pte) require_python(name + ": reading it", "executorch");
  if (!request.outputs.files.empty() || !request.outputs.html.empty() ||
      !request.maximize.empty() || request.settings.total_capacity) {
    throw InputError(name + " is planned already; only --json and --capacity apply to it");
  }
  const Rendered result = host.estimate_pte(request.path, request.settings.options.capacity);
  print(request.json ? result.json : result.text);
  return result.fits ? Exit::done : Exit::refuted;
}

/// Returns the estimate at the largest value, and binds the dimension to that value.
Assessment assess_maximum(const Input& input, const std::string& dim, Search& search,
                          report::Page& page) {
  Maximum maximum = input.maximize(dim, search.settings());
  search.bind(dim, maximum.value.value_or(1));
  search.limit(input);
  if (!maximum.value) {
    page.heading(fmt::format("Not even {}=1 fits", dim), report::Tone::bad);
  } else {
    page.heading(fmt::format("The largest {} that fits is {}", dim, *maximum.value));
  }
  return {.estimate = maximum.estimate,
          .json = to_json(maximum),
          .footprint = input.footprint(search.settings())};
}

Exit run_estimate(const Request& request, const Host& host) {
  if (io::extension(request.path) == ".pte") return run_pte_estimate(request, host);
  const std::unique_ptr<Input> input = open(request, host);
  if (request.settings.measure && input->own_format() != ".tflite") {
    throw InputError("--measure needs a .tflite model");
  }
  Search search(request.maximize.empty() ? input->limited(request.settings) : request.settings);
  report::Page page = new_page();
  Assessment result = request.maximize.empty()
                          ? input->estimate(search.settings())
                          : assess_maximum(*input, request.maximize, search, page);
  search.finish();
  if (request.json && result.json.empty()) result.json = to_json(result.estimate);
  const report::Context context = context_for(request, *input, search, result.estimate.plan);
  report::summarize_estimate(page, result.estimate, context);
  return deliver(request, *input, search, context, result, page);
}

}  // namespace

Command plan_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  return {"plan", "Place every buffer", shared_flags(*request),
          [request, &host] { return run_plan(*request, host); }};
}

Command estimate_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  const Flags own = {
      {"--maximize", "NAME", "Find the largest value of a dimension that fits the capacity",
       [&dim = request->maximize](const std::string& name) { dim = name; }},
      switch_flag("--allow-unknown", "List tensors of unknown size instead of refusing",
                  request->settings.graph.allow_unknown),
      switch_flag("--measure", "Also load a .tflite model in TFLite Micro, on this machine",
                  request->settings.measure)};
  return {"estimate", "Show the memory needed without a plan, at the live peak, and with one",
          join({shared_flags(*request), own}),
          [request, &host] { return run_estimate(*request, host); }};
}

}  // namespace memplan::cli
