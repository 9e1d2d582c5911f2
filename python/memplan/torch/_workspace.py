"""The bytes that a kernel allocates and frees again while it runs, which fake tensors do not show.

The CPU's figures are held to real runs by the tests. CUDA's follow the kernels' source in
aten/src/ATen/native, except cuDNN's, which has none.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from memplan.torch._operands import operands_of, stem_of
from memplan.torch._recurrent import cudnn_scratch, onednn_scratch

_Given: TypeAlias = Mapping[str, Any]
_Rule: TypeAlias = Callable[[_Given, list[Any]], int]


def workspace(op: Any, given: _Given, results: list[Any], *, cuda: bool) -> int:
    rule = (_CUDA if cuda else _CPU).get(stem_of(op))
    if rule is None and not cuda and torch.Tag.pointwise in op.tags and len(results) == 1:
        rule = _promoted_operands
    return max(int(rule(given, results)), 0) if rule and results else 0


def _total(tensors: list[Any]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _contiguous_copies(given: _Given, _results: list[Any]) -> int:
    return _total([tensor for tensor in operands_of(*given.values()) if not tensor.is_contiguous()])


def _matrix_copies(given: _Given, _results: list[Any]) -> int:
    """BLAS takes a matrix by rows or by columns. Any other, such as a broadcast, is copied."""

    def is_usable(matrix: Any) -> bool:
        (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
        return bool((across == 1 and down >= columns) or (down == 1 and across >= rows))

    factors = operands_of(*given.values())[-2:]
    return _total([matrix for matrix in factors if not is_usable(matrix)])


def _cpu_product(given: _Given, results: list[Any]) -> int:
    """oneDNN multiplies bfloat16 matrices, with buffers that depend on the processor."""
    left, right = operands_of(*given.values())[-2:]
    copies = _matrix_copies(given, results) if left.dim() == 2 else 0
    (rows, terms), columns = left.shape[-2:], right.shape[-1]
    if (
        left.dtype != torch.bfloat16
        or left.numel() * columns <= 16**3
        or not (torch.backends.mkldnn.enabled and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    ):
        return copies
    if not torch.cpu._is_avx512_bf16_supported():
        return int(copies + 4 * rows * columns)  # It sums into a float32 copy of the result.
    # Each thread packs a panel of the right factor, and sums a block of the result in float32.
    block = -(-rows // -(-rows // 256))
    panel = _round_up(min(terms, 512 if rows > 256 else 1024), 32)
    transposed = 2 * block * panel if left.stride(-1) != 1 and rows > 1 else 0
    each = 2 * 64 * panel + 4 * block * min(columns, 64) + transposed + 1024
    return int(copies + each * torch.get_num_threads())


def _promoted_operands(given: _Given, _results: list[Any]) -> int:
    """On a CPU, an element-wise kernel first converts its operands to one type."""
    selectors = ("condition", "mask")
    values = operands_of(*(value for name, value in given.items() if name not in selectors))
    values = [tensor for tensor in values if tensor.dim() > 0]
    if len(values) < 2:
        return 0
    common = functools.reduce(torch.promote_types, (tensor.dtype for tensor in values))
    return sum(tensor.numel() * common.itemsize for tensor in values if tensor.dtype != common)


def _converted_input(given: _Given, results: list[Any]) -> int:
    x = given["self"]
    return 0 if x.dtype == results[0].dtype else x.numel() * results[0].element_size()


def _cuda_sum(given: _Given, results: list[Any]) -> int:
    widens = given["self"].is_floating_point() and results[0].dtype == torch.float32
    return 0 if widens else _converted_input(given, results)


def _cpu_mean(given: _Given, results: list[Any]) -> int:
    x = given["self"]
    return x.numel() * 4 if x.element_size() < 4 else _converted_input(given, results)


def _fused_block(given: _Given, results: list[Any], *, cuda: bool) -> int:
    """The kernels of ``nn.TransformerEncoderLayer`` and ``nn.MultiheadAttention`` for inference."""
    is_layer = "src" in given
    x = given["src" if is_layer else "query"]
    batch, length, width = x.shape
    size = x.nbytes
    heads = given["num_heads" if is_layer else "num_head"]
    scores = batch * heads * length * length * x.element_size()
    returns_scores = not is_layer and given["need_weights"]
    # A mask is expanded to a byte for each score, and makes softmax write a second copy of them.
    masking = 0 if given["mask"] is None else scores + scores // x.element_size()
    # Query, key and value are projected together, and then copied into their heads.
    peak = max(6 * size, 3 * size + scores + masking)
    if cuda and not masking and not returns_scores and width // heads % 8 == 0:
        peak = 5 * size  # It calls scaled_dot_product_attention on the projection.
    if is_layer:
        hidden = batch * length * given["ffn_weight_1"].shape[0] * x.element_size()
        peak = (size if given["norm_first"] else 0) + max(peak, 2 * size + hidden)
    elif returns_scores:  # They outlive the output's projection.
        averaged = scores // heads if given["average_attn_weights"] else 0
        peak = max(peak, 4 * size + scores + max(size, averaged))
    return int(peak - _total(results))


def _cpu_convolution(given: _Given, results: list[Any]) -> int:
    x, weight, groups = given["input"], given["weight"], given["groups"]
    y = given.get("grad_output", results[0])
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    backend = torch._C._select_conv_backend(x, weight, None, *map(given.get, names), None)
    if backend != torch._C._ConvBackend.Mkldnn:
        # Each window is first copied into a column of one matrix.
        windows = x if given["transposed"] else y
        columns = weight[0].numel() * windows[:, 0].numel() * x.element_size()
        return 0 if weight[0, 0].numel() == 1 else int(columns)
    # oneDNN works on as many channels at once as a vector register holds.
    lanes = 8 if torch.cpu._is_avx2_supported() and not torch.cpu._is_avx512_supported() else 16
    if x.dim() > 3 and x.stride(1) == 1 and not x.is_contiguous():
        # With the channels last, only the weights are copied, and an output gradient in another
        # layout. The gradient of a depthwise filter that is wider than 3 has no kernel of its own,
        # and is padded to a square of channels.
        is_padded = "grad_output" in given and given["output_mask"][1] and weight.shape[-1] > 3
        copies = lanes * lanes + 1 if is_padded and groups > 1 == weight.shape[1] else 2
        layout = torch.channels_last if y.dim() == 4 else torch.channels_last_3d
        is_copied = "grad_output" in given and not y.is_contiguous(memory_format=layout)
        return int(copies * weight.nbytes + (y.nbytes if is_copied else 0))

    # oneDNN copies each operand into blocks of channels, and each result back out of them.
    def blocked(tensor: Any) -> int:
        return int(tensor.nbytes // max(tensor.shape[1], 1) * _round_up(tensor.shape[1], lanes))

    x_copy = 0 if x.shape[1] <= 3 and groups == 1 else blocked(x)
    everything = x_copy + weight.nbytes + blocked(y)
    if "grad_output" not in given:
        return int(max(everything, blocked(y) + y.nbytes) - y.nbytes)
    for_input, for_weight, _ = given["output_mask"]
    peak = blocked(x) + max(weight.nbytes + blocked(y), x.nbytes) if for_input else 0
    if for_input and max(given["stride"]) > 1:  # That kernel's result is copied twice.
        peak = max(peak, 3 * x.nbytes)
    if weight.shape[-1] > 14:  # Wider windows take a matrix product, with four partial sums.
        everything = 5 * weight.nbytes + weight[0].nbytes * y[0, 0].numel()
    if for_weight:
        peak = max(peak, (x.nbytes if for_input else 0) + max(everything, 2 * weight.nbytes))
    return int(peak - _total(results))


def _cudnn_convolution(given: _Given, results: list[Any]) -> int:
    """Tensor cores take the channels last, so cuDNN transposes any other operand first."""
    x, weight = given["input"], given["weight"]
    if weight.shape[1] == 1 or (x.stride(1) == 1 and not x.is_contiguous()):
        return 0
    return _total([x, weight, given.get("grad_output", results[0])])


def _cpu_attention(given: _Given, _results: list[Any]) -> int:
    """Each thread has a tile of the scores."""
    _, _, length, width = given["query"].shape
    rows = min(length, 256 if length >= 768 else 64 if length >= 192 else 32)
    tile = rows * min(given["key"].shape[2], 512)
    if "grad_out" not in given:
        return int(4 * (tile + rows * (width + 2)) * torch.get_num_threads())
    gradient = given["grad_out"]
    copy = 0 if gradient.transpose(1, 2).is_contiguous() else gradient.nbytes
    return int(copy + 8 * tile * torch.get_num_threads())


def _cuda_attention_backward(given: _Given, _results: list[Any]) -> int:
    """The query's gradient is summed in float32, and shared heads get one gradient for each use."""
    query, key = given["query"], given["key"]
    gradient = next(iter(given.values()))
    batch, heads, length, width = query.shape
    sums = 4 * batch * heads * _round_up(length, 128) * (_round_up(width, 32) + 1)
    repeated = 0 if heads == key.shape[1] else 2 * key.nbytes * heads // key.shape[1]
    copy = 0 if gradient.transpose(1, 2).is_contiguous() else gradient.nbytes
    return int(sums + repeated + copy)


def _cuda_embedding_backward(given: _Given, results: list[Any]) -> int:
    """Many indices are sorted, and summed in float32 in runs of up to ten."""
    count = given["indices"].numel()
    runs = count // 10 + min(count, given["num_weights"]) if count > 3072 else 0
    return int(4 * runs * math.prod(results[0].shape[1:]) + _contiguous_copies(given, results))


_NEED_CONTIGUOUS = """
    softmax log_softmax softmax_backward_data log_softmax_backward_data native_layer_norm
    native_layer_norm_backward fused_rms_norm fused_rms_norm_backward embedding_dense_backward
"""
_BLOCKS = ("transformer_encoder_layer_fwd", "native_multi_head_attention")
_BOTH: dict[str, _Rule] = {
    **dict.fromkeys(_NEED_CONTIGUOUS.split(), _contiguous_copies),
    "safe_softmax": lambda given, _: given["self"].numel(),  # It marks the infinite scores.
}
_CPU: dict[str, _Rule] = _BOTH | {
    **dict.fromkeys(_BLOCKS, functools.partial(_fused_block, cuda=False)),
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _cpu_product),
    "sum": _converted_input,
    "mean": _cpu_mean,
    "convolution": _cpu_convolution,
    "convolution_backward": _cpu_convolution,
    "mkldnn_rnn_layer": onednn_scratch,
    "mkldnn_rnn_layer_backward": onednn_scratch,
    "scaled_dot_product_flash_attention_for_cpu": _cpu_attention,
    "scaled_dot_product_flash_attention_for_cpu_backward": _cpu_attention,
}
_CUDA: dict[str, _Rule] = _BOTH | {
    **dict.fromkeys(_BLOCKS, functools.partial(_fused_block, cuda=True)),
    "sum": _cuda_sum,
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _matrix_copies),
    # It first multiplies the gradient by the probabilities.
    "softmax_backward_data": lambda given, _: given["grad_output"].nbytes,
    "embedding_dense_backward": _cuda_embedding_backward,
    "convolution": _cudnn_convolution,
    "convolution_backward": _cudnn_convolution,
    "cudnn_rnn": cudnn_scratch,
    "cudnn_rnn_backward": cudnn_scratch,
    "scaled_dot_product_flash_attention_backward": _cuda_attention_backward,
    "scaled_dot_product_efficient_attention_backward": _cuda_attention_backward,
}
