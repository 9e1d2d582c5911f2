// Standard output and error, and Ctrl-C.
#pragma once

#include <array>
#include <chrono>
#include <csignal>
#include <string_view>

#include "memplan/options.hpp"
#include "report/page.hpp"

namespace memplan::cli {

/// Writes to standard output. A reader that has gone away is no error; a full disk is.
void print(std::string_view text);

void print_error(std::string_view text);
void warn(std::string_view message);

/// A page that has colour if standard output is a terminal and NO_COLOR is not set.
[[nodiscard]] report::Page new_page();

/// One line on standard error that is rewritten as work goes on, and erased at the end. It shows
/// only on a terminal, and only once the work has taken a while.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void show(std::string_view text);
  void show(const Progress& progress);
  void erase();

 private:
  bool enabled_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point next_;
};

/// While one exists, the first Ctrl-C only sets a flag. The second ends the process.
class InterruptGuard {
 public:
  InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard();

  [[nodiscard]] static bool requested();

 private:
  struct sigaction previous_{};
};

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

}  // namespace memplan::cli
