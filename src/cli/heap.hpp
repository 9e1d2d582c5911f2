#pragma once

namespace memplan::cli {

/// Makes the process reuse large blocks that it has freed, instead of returning them to the system
/// and paying a page fault for every 4 KiB of the next. Planning a table frees and takes about as
/// much again in each phase, and this saves a tenth of its time. Does nothing without glibc.
void keep_freed_memory();

}  // namespace memplan::cli
