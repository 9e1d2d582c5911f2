#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "io/number.hpp"
#include "io/text.hpp"

namespace memplan::cli {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> interrupt_requested = false;
std::array<std::atomic<int>, NSIG> delayed_counts;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_terminal(int descriptor) {
  return ::isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

}  // namespace

void print(std::string_view text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!written && errno != EPIPE) {
    throw InputError("cannot write to standard output: " + std::generic_category().message(errno));
  }
}

void print_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void warn(std::string_view message) {
  print_error(fmt::format("memplan: warning: {}\n", io::printable(message)));
}

report::Page new_page() {
  return report::Page(is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty());
}

ProgressLine::ProgressLine()
    : enabled_(is_terminal(STDERR_FILENO)), next_(std::chrono::steady_clock::now() + 500ms) {}

void ProgressLine::show(std::string_view text) {
  const auto now = std::chrono::steady_clock::now();
  if (!enabled_ || now < next_) return;
  next_ = now + 100ms;
  visible_ = true;
  print_error(fmt::format("\r{}\x1b[K", io::shorten(io::printable(text), 78)));
}

void ProgressLine::show(const Progress& progress) {
  show(fmt::format("searching: best {} B, bound {} B, {:.1f} s{}",
                   io::format_count(progress.best_bytes),
                   io::format_count(progress.lower_bound_bytes), progress.elapsed_seconds,
                   progress.pool == default_pool ? "" : ", " + progress.pool));
}

void ProgressLine::erase() {
  if (visible_) print_error("\r\x1b[K");
  visible_ = false;
}

InterruptGuard::InterruptGuard() {
  interrupt_requested = false;
  ::sigaction(SIGINT, nullptr, &previous_);
  if (previous_.sa_handler == SIG_IGN) return;  // A background job is not for Ctrl-C to stop.
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupt_requested = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGINT, &action, nullptr);
}

InterruptGuard::~InterruptGuard() { ::sigaction(SIGINT, &previous_, nullptr); }

bool InterruptGuard::requested() { return interrupt_requested; }

SignalDelay::SignalDelay() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { ++delayed_counts[static_cast<std::size_t>(signal)]; };
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], &action, &previous_[i]);
}

SignalDelay::~SignalDelay() {
  for (std::size_t i = 0; i < signals.size(); ++i) {
    ::sigaction(signals[i], &previous_[i], nullptr);
    std::atomic<int>& count = delayed_counts[static_cast<std::size_t>(signals[i])];
    for (; count > 0; --count) std::raise(signals[i]);
  }
}

}  // namespace memplan::cli
