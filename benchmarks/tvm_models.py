"""Published architectures as Relax modules.

The convolutional networks have their published depth and width, on small images, because TVM's
untuned CPU kernels are slow. The tests pass smaller arguments still.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op
from tvm.script import tirx as T
from tvm_layers import Model, Net, dims, relu6

from support.googlenet import STAGES as GOOGLENET_STAGES

_EXPOSURES = [(0.01, 0.0), (1.0, 3.0), (1.0, -3.0)]


def _image_model(size: int, forward: Callable[[Net, relax.Var], relax.Expr]) -> Model:
    net = Net()
    image = net.input("image", [1, 3, size, size])
    module = net.function("main", lambda: forward(net, image))
    return Model(module, [("main", [net.random(1, 3, size, size), *net.weights])])


def resnet50(size: int = 64, depths: tuple[int, ...] = (3, 4, 6, 3)) -> Model:
    def forward(net: Net, x: relax.Var) -> relax.Expr:
        x = net.max_pool(net.conv(x, 64, 7, 2))
        for stage, depth in enumerate(depths):
            width = 64 << stage
            for block in range(depth):
                stride = 2 if stage and not block else 1
                y = net.conv(net.conv(x, width), width, 3, stride)
                y = net.conv(y, 4 * width, activation=None)
                if not block:
                    x = net.conv(x, 4 * width, 1, stride, activation=None)
                x = net(op.nn.relu(op.add(x, y)))
        return net.classifier(x)

    return _image_model(size, forward)


def mobilenet_v2(size: int = 128, stages: int = 7) -> Model:
    # Expansion, channels, blocks, stride.
    table = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
    table += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]

    def forward(net: Net, x: relax.Var) -> relax.Expr:
        x = net.conv(x, 32, 3, 2, activation=relu6)
        for expansion, channels, blocks, stride in table[:stages]:
            for block in range(blocks):
                wide = dims(x)[1] * expansion
                y = net.conv(x, wide, activation=relu6) if expansion > 1 else x
                y = net.conv(y, wide, 3, 1 if block else stride, groups=wide, activation=relu6)
                y = net.conv(y, channels, activation=None)
                x = net(op.add(x, y)) if block else y
        return net.classifier(net.conv(x, 1280, activation=relu6))

    return _image_model(size, forward)


def squeezenet(size: int = 128, stages: int = 3) -> Model:
    """SqueezeNet 1.1."""

    def forward(net: Net, x: relax.Var) -> relax.Expr:
        x = net.conv(x, 64, 3, 2)
        for stage in [(16, 16), (32, 32), (48, 48, 64, 64)][:stages]:
            x = net.max_pool(x)
            for width in stage:
                x = net.conv(x, width)
                x = net(op.concat([net.conv(x, 4 * width), net.conv(x, 4 * width, 3)], axis=1))
        return op.mean(net.conv(x, 1000), axis=[2, 3])

    return _image_model(size, forward)


def googlenet(size: int = 64, stages: int = 3) -> Model:
    def forward(net: Net, x: relax.Var) -> relax.Expr:
        x = net.max_pool(net.conv(x, 64, 7, 2))
        x = net.conv(net.conv(x, 64), 192, 3)
        for stage in GOOGLENET_STAGES[:stages]:
            x = net.max_pool(x)
            for one, to_three, three, to_five, five, pooled in stage:
                paths = [
                    net.conv(x, one),
                    net.conv(net.conv(x, to_three), three, 3),
                    net.conv(net.conv(x, to_five), five, 5),
                    net.conv(net.max_pool(x, 3, 1), pooled),
                ]
                x = net(op.concat(paths, axis=1))
        return net.classifier(x)

    return _image_model(size, forward)


def unet(size: int = 32, width: int = 64, levels: int = 4) -> Model:
    """U-Net with padded convolutions, and nearest-neighbour upsampling before a convolution."""

    def forward(net: Net, x: relax.Var) -> relax.Expr:
        def twice(x: relax.Var, channels: int) -> relax.Var:
            return net.conv(net.conv(x, channels, 3), channels, 3)

        skips = []
        for level in range(levels):
            skips.append(twice(x, width << level))
            x = net.max_pool(skips[-1], 2)
        x = twice(x, width << levels)
        for skip in reversed(skips):
            _, channels, *extent = dims(skip)
            x = net(op.image.resize2d(x, extent, method="nearest_neighbor"))
            x = twice(net(op.concat([skip, net.conv(x, channels)], axis=1)), channels)
        return net.conv(x, 2, activation=None)

    return _image_model(size, forward)


def bert(tokens: int = 128, width: int = 256, layers: int = 4) -> Model:
    """BERT-Mini with a vocabulary of 1,000."""
    net = Net()
    ids = net.input("ids", [tokens], "int32")

    def forward() -> relax.Expr:
        x = net(op.take(net.weight(1000, width), ids, axis=0, mode="clip"))
        x = net.layer_norm(net(op.add(x, net.weight(tokens, width))))
        for _ in range(layers):
            x = net.layer_norm(net(op.add(x, net.self_attention(x, width // 64))))
            x = net.layer_norm(net(op.add(x, net.feed_forward(x))))
        return op.tanh(net.linear(net(op.strided_slice(x, [0], [0], [1])), width))

    module = net.function("main", forward)
    return Model(
        module, [("main", [net.rng.integers(1000, size=tokens, dtype="int32"), *net.weights])]
    )


def vit(size: int = 128, layers: int = 12) -> Model:
    """ViT-Tiny with 16 by 16 patches."""
    width = 192

    def forward(net: Net, x: relax.Var) -> relax.Expr:
        x = net.conv(x, width, 16, 16, activation=None)
        x = net(op.permute_dims(op.reshape(x, [width, -1])))
        x = net(op.concat([net.weight(1, width), x]))
        x = net(op.add(x, net.weight(*dims(x))))
        for _ in range(layers):
            x = net(op.add(x, net.self_attention(net.layer_norm(x), 3)))
            x = net(op.add(x, net.feed_forward(net.layer_norm(x))))
        return net.linear(net(op.strided_slice(net.layer_norm(x), [0], [0], [1])), 1000)

    return _image_model(size, forward)


@T.prim_func(private=True, s_tir=True)
def _write_cache(cache_data: T.handle, rows_data: T.handle, positions_data: T.handle):  # type: ignore[no-untyped-def]
    T.func_attr({"op_pattern": 8})  # Opaque, so never fused.
    heads, context, tokens = T.int64(), T.int64(), T.int64()
    cache = T.match_buffer(cache_data, (heads, context, 64))
    rows = T.match_buffer(rows_data, (heads, tokens, 64))
    positions = T.match_buffer(positions_data, (tokens,), "int64")
    for head, token, i in T.grid(heads, tokens, 64):
        cache[head, positions[token], i] = rows[head, token, i]


def llama(context: int = 128, width: int = 256, layers: int = 4) -> Model:
    """A Llama decoder whose two functions update one KV cache in place.

    `prefill` takes any number of tokens up to `context`, and `decode` takes one. The arguments are
    the tokens, their positions, the keys and values of each layer, and the weights.
    """
    heads = width // 64
    builder = relax.BlockBuilder()
    write_cache = builder.add_func(_write_cache, "write_cache")
    module = builder.get()

    def forward(net: Net, tokens: tvm.tirx.Var | int) -> relax.Expr:
        ids = net.input("ids", [tokens], "int64")
        positions = net.input("positions", [tokens], "int64")
        caches = [net.input(f"cache{i}", [heads, context, 64]) for i in range(2 * layers)]
        cos, sin = (
            net(op.take(net.weight(context, 64), positions, axis=0, mode="clip")) for _ in range(2)
        )
        causal = np.triu(np.full((context, context), -1e9, "float32"), 1)
        mask = net(op.take(relax.const(causal), positions, axis=0, mode="clip"))

        def project(x: relax.Expr) -> relax.Var:
            return net.heads(net.linear(x, width, bias=False), heads)

        def rotate(x: relax.Var) -> relax.Var:
            low, high = (op.strided_slice(x, [2], [i], [i + 32]) for i in (0, 32))
            return net(x * cos + op.concat([op.negative(high), low], axis=2) * sin)

        def remember(cache: relax.Var, rows: relax.Var) -> relax.Var:
            return net(relax.call_tir_inplace(write_cache, [cache, rows, positions], 0, cache.ty))

        x = net(op.take(net.weight(1000, width), ids, axis=0, mode="clip"))
        for keys, values in zip(caches[::2], caches[1::2], strict=True):
            y = net.rms_norm(x)
            q = rotate(project(y))
            k, v = remember(keys, rotate(project(y))), remember(values, project(y))
            x = net(x + net.linear(net.attention(q, k, v, mask), width, bias=False))
            y = net.rms_norm(x)
            gate, up = (net.linear(y, width * 11 // 4, bias=False) for _ in range(2))
            x = net(x + net.linear(net(op.nn.silu(gate) * up), width, bias=False))
        last = net(op.strided_slice(x, [0], [tokens - 1], [tokens], assume_inbound=True))
        return net.linear(net.rms_norm(last), 1000, bias=False)

    prefill, decode = Net(), Net()
    bounds = {"tir_var_upper_bound": {"n": context}}
    n = tvm.tirx.Var("n", "int64")
    module.update(prefill.function("prefill", partial(forward, prefill, n), bounds))
    module.update(decode.function("decode", partial(forward, decode, 1)))

    ids, positions = prefill.rng.integers(1000, size=context), np.arange(context)
    state = [np.zeros((heads, context, 64), "float32") for _ in range(2 * layers)]
    state += prefill.weights
    steps = [("prefill", slice(-1)), ("decode", slice(-1, None))]
    return Model(module, [(name, [ids[part], positions[part], *state]) for name, part in steps])


def skipnet(size: int = 32, depth: int = 6) -> Model:
    """SkipNet on a CIFAR ResNet-38: a learned gate decides whether each residual block runs."""

    def forward(net: Net, x: relax.Var) -> relax.Expr:
        def block(x: relax.Var, channels: int, stride: int = 1) -> relax.Expr:
            y = net.conv(net.conv(x, channels, 3, stride), channels, 3, activation=None)
            shortcut = x if stride == 1 else net.conv(x, channels, 1, stride, activation=None)
            return op.nn.relu(op.add(shortcut, y))

        x = net.conv(x, 16, 3)
        for stage in range(3):
            channels = 16 << stage
            x = net(block(x, channels, 2 if stage else 1))
            for _ in range(depth - 1):
                gate = op.sum(net.classifier(net.conv(x, channels, 3, 2), 1))
                opens = op.greater(gate, relax.const(0, "float32"))
                x = net.branch(opens, partial(block, x, channels), partial(net, x))
        return net.classifier(x, 10)

    model = _image_model(size, forward)
    # Which gates open depends on the image, so a few more images take more paths.
    name, (image, *weights) = model.calls[0]
    model.calls += [(name, [image * scale + shift, *weights]) for scale, shift in _EXPOSURES]
    return model


ARCHITECTURES: dict[str, Callable[[], Model]] = {
    "ResNet-50": resnet50,
    "MobileNetV2": mobilenet_v2,
    "SqueezeNet 1.1": squeezenet,
    "GoogLeNet": googlenet,
    "U-Net": unet,
    "BERT-Mini": bert,
    "ViT-Tiny": vit,
    "Llama, KV cache": llama,
    "SkipNet-38": skipnet,
}
