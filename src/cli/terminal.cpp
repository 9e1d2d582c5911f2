#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <tuple>

#include "io/file.hpp"
#include "io/number.hpp"
#include "io/text.hpp"

namespace memplan::cli {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> interrupt_requested = false;
std::atomic<bool> acknowledges_interrupt = false;
std::array<std::atomic<int>, NSIG> delayed_counts;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_terminal(int descriptor) {
  return ::isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

/// While one exists, the signals that ask the process to stop are only counted. They take their
/// usual effect at its end. Blocking them would not do: Python's libraries start other threads.
class SignalDelay {
 public:
  static constexpr std::array signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

  SignalDelay();
  SignalDelay(const SignalDelay&) = delete;
  SignalDelay& operator=(const SignalDelay&) = delete;
  ~SignalDelay();

 private:
  std::array<struct sigaction, signals.size()> previous_{};
};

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

driver::Style style(bool json) {
  const auto write = [](const std::filesystem::path& path, std::string_view contents) {
    // A pipe may wait for its reader for ever, and leaves nothing behind.
    std::optional<SignalDelay> delay;
    if (!io::is_stream(path)) delay.emplace();
    io::write_file(path, contents);
  };
  return {json, is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty(), write};
}

driver::Outcome show(const driver::Answer& answer) {
  print(answer.text);
  print_error(answer.remarks);
  return answer.outcome;
}

SearchWatch::SearchWatch(Options& options) {
  options.interrupt = [this] { return interrupted(); };
  options.progress = [this](const Progress& progress) { progress_.show(progress); };
}

bool SearchWatch::interrupted() {
  if (!guard_) guard_.emplace();
  return InterruptGuard::requested();
}

void SearchWatch::finish() {
  progress_.erase();
  interrupted();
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
  acknowledges_interrupt = is_terminal(STDERR_FILENO);
  action.sa_handler = [](int /*signal*/) {
    interrupt_requested = true;
    // A huge plan takes a moment to check and write, and the user should not be left to wonder.
    constexpr std::string_view answer = "\r\x1b[Kstopping; Ctrl-C again quits at once\n";
    const int error = errno;
    if (acknowledges_interrupt) std::ignore = ::write(STDERR_FILENO, answer.data(), answer.size());
    errno = error;
  };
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
