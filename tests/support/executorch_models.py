"""Well-known architectures with seeded random weights, for ExecuTorch's tests and benchmark.

Each builder returns a model and a list of calls to it. With `small`, it has the same kinds of layer
and fewer of them.
"""

import torch
from torch import nn
from torch._higher_order_ops import scan
from torch.nn import functional

from support.googlenet import STAGES as GOOGLENET_STAGES


def conv_norm(before, after, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(after)
    nn.init.kaiming_normal_(conv.weight)
    nn.init.normal_(norm.bias, std=0.1)
    return nn.Sequential(conv, norm, activation())


def classifier(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def images(side):
    return [(torch.randn(1, 3, side, side),)]


class Sum(nn.ModuleList):
    def forward(self, x):
        return self[0](x) + self[1](x)


class Join(nn.ModuleList):
    def forward(self, x):
        return torch.cat([branch(x) for branch in self], dim=1)


def basic_block(before, after, stride=1):
    body = nn.Sequential(
        conv_norm(before, after, 3, stride), conv_norm(after, after, activation=nn.Identity)
    )
    skip = conv_norm(before, after, 1, stride, 1, nn.Identity) if stride > 1 else nn.Identity()
    return nn.Sequential(Sum([body, skip]), nn.ReLU())


def resnet18(small):
    widths = [8, 16] if small else [64, 64, 128, 128, 256, 256, 512, 512]
    layers = [conv_norm(3, widths[0], 7, 2), nn.MaxPool2d(3, 2, 1)]
    for before, after in zip([widths[0], *widths], widths, strict=False):
        layers.append(basic_block(before, after, after // before))
    return nn.Sequential(*layers, classifier(widths[-1])), images(32 if small else 64)


def mobilenet_v2(small):
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
    stages += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    layers, before = [conv_norm(3, 32, 3, 2, activation=nn.ReLU6)], 32
    for expansion, after, repeats, first_stride in stages[:2] if small else stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = before * expansion
            body = nn.Sequential(
                conv_norm(before, wide, 1, activation=nn.ReLU6) if wide > before else nn.Identity(),
                conv_norm(wide, wide, 3, stride, wide, nn.ReLU6),
                conv_norm(wide, after, 1, activation=nn.Identity),
            )
            layers.append(Sum([body, nn.Identity()]) if (stride, before) == (1, after) else body)
            before = after
    head = conv_norm(before, 1280, 1, activation=nn.ReLU6)
    return nn.Sequential(*layers, head, classifier(1280)), images(16 if small else 96)


def googlenet(small):
    layers = [conv_norm(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), conv_norm(64, 64, 1)]
    layers.append(conv_norm(64, 192))
    before = 192
    for stage in [GOOGLENET_STAGES[0][:1]] if small else GOOGLENET_STAGES:
        layers.append(nn.MaxPool2d(3, 2, 1))
        for one, narrow3, three, narrow5, five, pooled in stage:
            branches = [
                conv_norm(before, one, 1),
                nn.Sequential(conv_norm(before, narrow3, 1), conv_norm(narrow3, three)),
                nn.Sequential(conv_norm(before, narrow5, 1), conv_norm(narrow5, five, 5)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_norm(before, pooled, 1)),
            ]
            layers.append(Join(branches))
            before = one + three + five + pooled
    return nn.Sequential(*layers, classifier(before)), images(16 if small else 64)


def unet(small):
    def double(before, after):
        return nn.Sequential(conv_norm(before, after), conv_norm(after, after))

    def level(before, width, depth):
        if depth == 0:
            return double(before, width)
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        lower = nn.Sequential(nn.MaxPool2d(2), level(width, 2 * width, depth - 1), up)
        skip = Join([nn.Identity(), lower])
        return nn.Sequential(double(before, width), skip, double(2 * width, width))

    width, depth, side = (4, 1, 16) if small else (16, 4, 64)
    return nn.Sequential(level(3, width, depth), nn.Conv2d(width, 2, 1)), images(side)


class Positions(nn.Module):
    def __init__(self, length, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(length, width))

    def forward(self, x):
        return x + self.table


def bert_mini(small):
    count, width, length = (1, 32, 16) if small else (4, 256, 128)
    stem = [nn.Embedding(1000, width), Positions(length, width), nn.LayerNorm(width)]
    settings = {"activation": "gelu", "batch_first": True}
    body = [nn.TransformerEncoderLayer(width, 4, 4 * width, **settings) for _ in range(count)]
    model = nn.Sequential(*stem, *body)
    return model, [(torch.randint(1000, (1, length)),)]


def llama(small, layers=8):
    """ExecuTorch's own Llama, decoding one token at a time with a KV cache."""
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs

    arguments = ModelArgs(
        dim=32 if small else 128,
        n_layers=1 if small else layers,
        n_heads=4,
        n_kv_heads=2,
        vocab_size=256,
        max_seq_len=128,
        max_context_len=128,
        max_batch_size=1,
        use_kv_cache=True,
    )
    calls = [(torch.tensor([[7 * i + 3]]), torch.tensor([i])) for i in range(3)]
    return Decoder(construct_transformer(arguments)), calls


class Decoder(nn.Module):
    def __init__(self, transformer):
        super().__init__()
        self.transformer = transformer

    def forward(self, token, position):
        return self.transformer(token, {"input_pos": position})


class EarlyExit(nn.Module):
    """BranchyNet: the deep half of a residual network runs only if a side exit is unsure."""

    def __init__(self, width):
        super().__init__()
        self.shallow = nn.Sequential(conv_norm(3, width), basic_block(width, width))
        self.exit = classifier(width)
        self.deep = nn.Sequential(
            basic_block(width, 2 * width, 2),
            basic_block(2 * width, 4 * width, 2),
            classifier(4 * width),
        )

    def forward(self, image, threshold):
        features = self.shallow(image)
        guess = self.exit(features)
        sure = guess.softmax(1).amax() > threshold
        return torch.cond(
            sure, lambda _, early: early.clone(), lambda x, _: self.deep(x), (features, guess)
        )


def branchynet(small):
    (image,) = images(8 if small else 32)[0]
    return EarlyExit(4 if small else 32), [(image, torch.tensor(t)) for t in (2.0, 0.0)]


class ScannedLstm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.gates = nn.Linear(2 * width, 4 * width)
        self.tags = nn.Linear(width, 10)

    def step(self, carry, x):
        hidden, cell = carry
        enter, forget, update, leave = self.gates(torch.cat([x, hidden], 1)).chunk(4, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * update.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        return (hidden, cell), self.tags(hidden)

    def forward(self, sequence):
        start = tuple(torch.zeros(sequence.shape[1], self.width) for _ in range(2))
        return functional.log_softmax(scan(self.step, start, sequence)[1], -1)


def lstm(small):
    length, width = (4, 8) if small else (64, 128)
    return ScannedLstm(width), [(torch.randn(length, 8, width),)]


MODELS = {
    build.__name__: build
    for build in (resnet18, mobilenet_v2, googlenet, unet, bert_mini, llama, branchynet, lstm)
}


def build(name, *, small, **sizes):
    torch.manual_seed(0)
    model, calls = MODELS[name](small, **sizes)
    return model.eval().requires_grad_(False), calls
