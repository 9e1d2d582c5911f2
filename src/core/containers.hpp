#pragma once

#include <algorithm>
#include <vector>

namespace memplan {

template <typename Range>
bool contains(const Range& values, const typename Range::value_type& value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

template <typename T>
void sort_unique(std::vector<T>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace memplan
