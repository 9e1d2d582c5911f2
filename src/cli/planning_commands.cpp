// The flags of plan, estimate, fit, verify and diff.

#include <array>
#include <memory>

#include "cli/flags.hpp"
#include "cli/heap.hpp"
#include "cli/terminal.hpp"
#include "core/containers.hpp"
#include "core/option_names.hpp"
#include "driver/open.hpp"

namespace memplan::cli {
namespace {

using driver::Job;
using driver::Verb;
using Text = const std::string&;

struct Request {
  std::filesystem::path path;
  /// The plan to verify, or the later one to compare.
  std::filesystem::path plan_path;
  Settings settings{.warn = warn};
  bool json = false;
  /// The dimension to maximize, or nothing.
  std::string maximize;
  driver::GrowthLimit growth;
  /// As report::Context::command.
  std::string command;
};

Flags shared_flags(Request& request) {
  return join(
      {{input_argument(request.path), json_flag(request.json)},
       output_flags(request.settings,
                    ".json, .csv, .h, .svg, .trace.json,\nor the model as .tflite, .cc or .onnx"),
       reading_flags(request.settings),
       constraint_flags(request.settings),
       search_flags(request.settings.options),
       graph_flags(request.settings),
       job_flags(request.settings, true)});
}

/// Makes each flag that is given add itself to `command`, unless it only sets a limit or asks for
/// a report.
Flags recorded(Flags flags, std::string& command) {
  constexpr auto passed_over = std::to_array<std::string_view>(
      {"--capacity", "--total-capacity", "--max-slowdown", "--html", "--json"});
  for (Flag& flag : flags) {
    if (contains(passed_over, flag.name)) continue;
    const bool is_positional = !flag.name.starts_with('-');
    const std::string name = is_positional ? "" : ' ' + flag.name.substr(0, flag.name.find(','));
    const bool has_value = is_positional || !flag.value_name.empty();
    flag.set = [&command, name, has_value, set = std::move(flag.set)](Text text) {
      set(text);
      command += name + (has_value ? ' ' + quote_for_shell(text) : "");
    };
  }
  return flags;
}

/// Answers with what `search` returns for the job, showing its progress meanwhile.
template <typename Search>
Outcome run_search(Verb verb, const Request& request, const Host& host, const Search& search) {
  Settings settings = request.settings;
  SearchWatch watch(settings.options);
  Job job(verb, driver::file_opener(request.path, host), std::move(settings));
  if (job.settings().graph.sharing == Sharing::overlap &&
      job.settings().kernels == tflite::Kernels::unknown) {
    throw InputError(
        "--sharing overlap is safe only for the kernels that it was derived for; name them with "
        "--target, --kernels reference or --kernels cmsis-nn");
  }
  if (job.input().problem() != nullptr) keep_freed_memory();
  const auto result = search(job);
  watch.finish();
  driver::Style chosen = style(request.json);
  chosen.command = request.command;
  return show(answer(job, result, chosen));
}

Outcome run_estimate(const Request& request, const Host& host) {
  if (request.maximize.empty()) {
    return run_search(Verb::estimate, request, host, [](Job& job) { return job.estimate(); });
  }
  return run_search(Verb::maximize, request, host,
                    [&](Job& job) { return job.maximize(request.maximize); });
}

Outcome run_verify(Request& request, const Host& host) {
  const std::filesystem::path& path = request.plan_path;
  if (!path.empty()) request.settings.other_inputs.push_back(path);
  Job job(Verb::verify, driver::file_opener(request.path, host), request.settings);
  std::optional<Plan> plan;
  if (!path.empty()) plan = driver::open_offsets(path, job.settings());
  return show(
      answer(job.verify(plan), plan ? path.string() : job.input().name(), style(request.json)));
}

}  // namespace

Command plan_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  return {"plan", "Place every buffer", shared_flags(*request), [request, &host] {
            return run_search(Verb::plan, *request, host, [](Job& job) { return job.plan(); });
          }};
}

Command estimate_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  const Flags own = {
      {"--maximize", "NAME", "Find the largest value of a dimension that fits the capacity",
       [&dim = request->maximize](Text name) { dim = name; }},
      switch_flag("--allow-unknown", "List tensors of unknown size instead of refusing",
                  request->settings.graph.allow_unknown),
      switch_flag("--measure", "Also load the model in its runtime, on this machine",
                  request->settings.measure)};
  return {"estimate", "Show the memory needed without a plan, at the live peak, and with one",
          join({shared_flags(*request), own}),
          [request, &host] { return run_estimate(*request, host); }};
}

Command fit_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  Settings& settings = request->settings;
  const Flags own = {
      {"--max-slowdown", "PERCENT", "The most extra time; default 10%, or no limit with a capacity",
       [&settings](Text text) { settings.max_slowdown = parse_fraction(text); }},
      switch_flag("--loops", "Allow loops, which save more and need a recent runtime",
                  settings.loops)};
  request->command = "memplan fit";
  return {"fit", "Rewrite a model so that it runs in less memory",
          recorded(join({shared_flags(*request), in_group("Rewriting", own)}), request->command),
          [request, &host] {
            return run_search(Verb::fit, *request, host, [](Job& job) { return job.fit(); });
          }};
}

Command verify_command(const Host& host) {
  const auto request = std::make_shared<Request>();
  Flag plan = path_argument("PLAN", "A plan (.json) or offsets (.csv); by default, those in INPUT",
                            request->plan_path);
  plan.times = Times::optional;
  // The search flags are accepted and hidden, so that one list of flags serves `plan` and `verify`.
  return {"verify", "Check a plan",
          join({{input_argument(request->path), plan, json_flag(request->json)},
                reading_flags(request->settings),
                constraint_flags(request->settings),
                graph_flags(request->settings),
                job_flags(request->settings, true),
                in_group("", search_flags(request->settings.options))}),
          [request, &host] { return run_verify(*request, host); }};
}

Command diff_command() {
  const auto request = std::make_shared<Request>();
  const auto set_growth = [&limit = request->growth](Text text) {
    if (text.ends_with('%')) {
      limit.percent = parse_real(text.substr(0, text.size() - 1));
    } else {
      limit.bytes = parse_bytes(text);
    }
  };
  return {"diff",
          "Show what grew between two plans",
          {path_argument("OLD", "A plan (.json)", request->path),
           path_argument("NEW", "A later one", request->plan_path),
           json_flag(request->json),
           encoding_flag(request->settings),
           {"--max-growth", "LIMIT", "Exit with 1 if the arena grew by more, such as 0, 4KiB or 2%",
            set_growth}},
          [request] {
            return show(diff(request->path, request->plan_path, request->growth, request->settings,
                             style(request->json)));
          }};
}

}  // namespace memplan::cli
