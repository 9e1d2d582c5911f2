#pragma once

#include <cstddef>
#include <string>

#include "memplan/error.hpp"

namespace memplan {

/// A fault of one buffer. Readers use the index to name the line that it came from.
class BufferError : public InputError {
 public:
  BufferError(std::size_t index, const std::string& message) : InputError(message), index_(index) {}
  [[nodiscard]] std::size_t index() const { return index_; }

 private:
  std::size_t index_;
};

}  // namespace memplan
