// Sizes, pins and declared views of a function's tensors.

#include "core/arithmetic.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "graph/passes.hpp"

namespace memplan::graph {
namespace {

constexpr Bytes max_alignment = Bytes{1} << 32;

[[noreturn]] void fail(const Tensor& tensor, const std::string& problem) {
  throw InputError("tensor " + quote(tensor.name) + " " + problem);
}

Bytes packed_bytes(Bytes elements, int bits) {
  return capped_sum(capped_product(elements / 8, bits), (elements % 8 * bits + 7) / 8);
}

std::optional<std::int64_t> bound_value(const std::string& symbol, const Graph& graph,
                                        const GraphOptions& options) {
  for (const Dims* dims : {&options.dims, &graph.dims}) {
    if (const auto found = dims->find(symbol); found != dims->end()) return found->second;
  }
  return std::nullopt;
}

/// Sets the size from the dtype and shape, or says why that cannot be done.
void measure(const Tensor& tensor, const Graph& graph, const GraphOptions& options,
             TensorInfo& info) {
  const auto pass_size = [&] { return "; pass --size " + tensor.name + "=SIZE"; };
  if (!tensor.shape && !tensor.unknown_reason.empty()) {
    const bool names_a_flag = tensor.unknown_reason.find("--") != std::string::npos;
    info.why_unknown = "has an unknown size: " + tensor.unknown_reason +
                       (names_a_flag ? ", or --size " + tensor.name + "=SIZE" : pass_size());
    return;
  }
  if (!tensor.shape) {
    info.why_unknown = "has a size that depends on the data" + pass_size();
    return;
  }
  if (tensor.shape->size() > max_rank) {
    fail(tensor, "has more than " + std::to_string(max_rank) + " dimensions");
  }
  Bytes elements = 1;
  for (const Dim& dim : *tensor.shape) {
    const auto* symbol = std::get_if<std::string>(&dim);
    const auto length = symbol ? bound_value(*symbol, graph, options) : std::get<std::int64_t>(dim);
    if (!length) {
      info.why_unknown =
          "has unbound dimension " + quote(*symbol) + "; pass --dim " + *symbol + "=N";
      return;
    }
    if (*length < 0) {
      fail(tensor, "has the negative dimension " + std::to_string(*length) +
                       "; use a symbol for a length that varies");
    }
    info.dynamic = info.dynamic || (symbol && *length > 1);
    info.shape.push_back(*length);
    elements = capped_product(elements, std::min(*length, max_bytes));
  }
  const std::optional<int> bits = dtype_bits(tensor.dtype);
  if (!bits) {
    info.why_unknown = "has dtype " + quote(tensor.dtype) + ", of no known width" + pass_size();
    return;
  }
  info.bits = *bits;
  info.size = elements == max_bytes ? max_bytes : packed_bytes(elements, *bits);
}

void set_size(const Tensor& tensor, const Graph& graph, const GraphOptions& options,
              TensorInfo& info) {
  measure(tensor, graph, options, info);
  std::optional<Bytes> stated = tensor.bytes;
  if (const auto found = options.sizes.find(tensor.name);
      found != options.sizes.end() && !stated && !info.why_unknown.empty()) {
    stated = found->second;
    info.dynamic = true;
  }
  if (stated && (*stated != info.size || !info.why_unknown.empty())) {
    if (*stated < 0) fail(tensor, "has the negative size " + std::to_string(*stated));
    info.size = *stated;
    info.bits = 0;
    info.why_unknown.clear();
  }
  if (info.size >= max_bytes) fail(tensor, "is too large: its size overflows");
  info.span = info.size;
}

void set_pins(const Tensor& tensor, const GraphOptions& options, const std::vector<Pool>& pools,
              bool pools_declared, TensorInfo& info) {
  if (tensor.device < 0) fail(tensor, "has a negative device");
  if (tensor.alignment < 1 || tensor.alignment > max_alignment) {
    fail(tensor, "has the alignment " + std::to_string(tensor.alignment) + ", outside 1 to 2^32");
  }
  if (tensor.offset && (*tensor.offset < 0 || *tensor.offset >= max_bytes)) {
    fail(tensor, "has the offset " + std::to_string(*tensor.offset) + ", which is out of range");
  }
  info.alignment = tensor.alignment;
  info.offset = tensor.offset;
  const auto pin = options.pins.find(tensor.name);
  info.pool = pin == options.pins.end() ? tensor.pool : pin->second;
  const bool known = std::any_of(pools.begin(), pools.end(),
                                 [&](const Pool& pool) { return pool.name == info.pool; });
  if (pools_declared && !info.pool.empty() && !known) {
    fail(tensor, "is pinned to " + quote(info.pool) + ", which is not one of the pools");
  }
  if (info.pool.empty() && tensor.device > 0) info.pool = "device" + std::to_string(tensor.device);
  if (info.pool.empty() && tensor.offset) info.pool = pools.front().name;
}

/// Works out which bytes a strided view sees, from its own first element on.
void set_span(const Tensor& tensor, TensorInfo& info) {
  const std::vector<std::int64_t>& strides = tensor.view->strides;
  if (tensor.view->offset < 0 || tensor.view->offset >= max_bytes) {
    fail(tensor, "is a view at an offset that is out of range");
  }
  if (strides.empty() || info.size == 0) return;
  if (info.bits == 0 || strides.size() != info.shape.size()) {
    fail(tensor,
         "is a strided view, so it needs a dtype, a shape and one stride for each dimension");
  }
  Bytes last_element = 0;
  Bytes dense_stride = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    if (strides[axis] < 0) fail(tensor, "has a negative stride");
    const Bytes reach = capped_product(info.shape[axis] - 1, std::min(strides[axis], max_bytes));
    last_element = capped_sum(last_element, reach);
    info.contiguous = info.contiguous && (info.shape[axis] == 1 || strides[axis] == dense_stride);
    dense_stride *= info.shape[axis];
  }
  info.span = packed_bytes(capped_sum(last_element, 1), info.bits);
}

}  // namespace

TensorNames declare_tensors(const Function& function, const Graph& graph,
                            const GraphOptions& options, Program& program) {
  const std::vector<Pool> pools = declared_pools(graph, options);
  const bool pools_declared = !options.pools.empty() || !graph.pools.empty();
  TensorNames names;
  names.reserve(function.tensors.size());
  program.tensors.reserve(function.tensors.size());
  for (const Tensor& tensor : function.tensors) {
    if (tensor.name.empty()) throw InputError("a tensor has no name");
    const TensorId id = program.tensors.add(
        {.name = tensor.name, .declared = &tensor, .role = tensor.role, .dynamic = tensor.dynamic});
    if (!names.emplace(tensor.name, id).second) fail(tensor, "is declared twice");
    TensorInfo& info = program.tensors[id];
    info.root = id;
    set_size(tensor, graph, options, info);
    set_pins(tensor, options, pools, pools_declared, info);
    if (tensor.view) set_span(tensor, info);
  }
  return names;
}

}  // namespace memplan::graph
