"""Small TFLite models that ask for much."""

import pytest

import memplan
from support.tflite_models import Net, add_buffer, options, pack, unpack


def doubling_calls(depth):
    """Both branches of each conditional run the next subgraph."""
    nets = [Net()]
    nets += [Net(parent=nets[0]) for _ in range(depth)]
    for net in nets:
        x, flag = net.input([4]), net.constant([True], "bool")
        table = options("If", thenSubgraphIndex=net.index + 1, elseSubgraphIndex=net.index + 1)
        y = net.tensor([4], "float32")
        net.op("NEG", [x], y) if net is nets[-1] else net.op("IF", [flag, x], y, table)
        file = net.finish(y)
    return file


def test_calls_cannot_multiply_a_small_file(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(doubling_calls(4))
    assert memplan.plan(path).arena_bytes > 0
    path.write_bytes(doubling_calls(16))
    with pytest.raises(memplan.InputError, match="repeat"):
        memplan.plan(path)


def padded(file, size):
    model = unpack(file)
    add_buffer(model, bytes(size))
    return pack(model)


def one_tensor(*shape):
    net = Net()
    return net.finish(net.op("NEG", [net.input(shape)], net.tensor(shape, "float32")))


PAST_A_LIMIT = {
    "items": ("limit of 4000000 operators", lambda: padded(doubling_calls(20), 8 << 20)),
    "nesting": ("limit of 64 nested", lambda: doubling_calls(64)),
    "rank": ("the limit is 64", lambda: one_tensor(*[1] * 65)),
    "tensor": ("limit of 512 GiB", lambda: one_tensor(1 << 19, 1 << 19)),
    "arena": ("2 GiB or more", lambda: one_tensor(1 << 28)),
}


@pytest.mark.parametrize(("limit", "file"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_the_message_gives_it(cli, capped, tmp_path, limit, file):
    (tmp_path / "in.tflite").write_bytes(file())
    result = cli("plan", "in.tflite", "-o", "out.tflite", "--threads", 2, cwd=tmp_path, **capped())
    assert (result.returncode, limit in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "out.tflite").exists()


def test_a_dynamic_axis_that_the_kernel_removes_is_not_bound(tmp_path):
    net = Net()
    x = net.input([1, 4])
    y = net.op("GATHER", [x, net.constant(0)], net.tensor([1] * 9, "float32"), options("Gather"))
    net.graph.tensors[x.index].shapeSignature = [-1, 4]
    net.graph.tensors[y.index].shapeSignature = [1] * 8 + [-1]
    (tmp_path / "model.tflite").write_bytes(net.finish(y))
    (function,) = memplan.plan(tmp_path / "model.tflite", dims={"batch": 3}).functions
    assert sorted(tensor.size for tensor in function.tensors) == [16, 48]
