"""The GPU benchmark's networks in eager PyTorch, at the same precision and its best settings."""

from typing import Any

import gpu_rows
import torch
from gpu_rows import CLASSES, DROPOUT, HEADS, IMAGE, LAYERS, TOKENS, WIDTH, WORDS, Row
from torch import nn


def convolution(channels: int, filters: int, size: int, stride: int, bias: bool) -> list[Any]:
    return [
        nn.Conv2d(channels, filters, size, stride, size // 2, bias=bias),
        nn.BatchNorm2d(filters),
    ]


class Bottleneck(nn.Module):  # type: ignore[misc]
    """As in Gluon's `resnet50_v1`, which has the stride on the first convolution."""

    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        narrow = filters // 4
        self.body = nn.Sequential(
            *convolution(channels, narrow, 1, stride, True),
            nn.ReLU(True),
            *convolution(narrow, narrow, 3, 1, False),
            nn.ReLU(True),
            *convolution(narrow, filters, 1, 1, True),
        )
        changes = channels != filters
        self.skip = nn.Sequential(*convolution(channels, filters, 1, stride, False) * changes)

    def forward(self, x: Any) -> Any:
        return (self.body(x) + self.skip(x)).relu_()


def resnet50() -> Any:
    layers, channels = [*convolution(3, 64, 7, 2, False), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 256 << stage, 2 if stage and not block else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, CLASSES))


class Bert(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        layers = [
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, DROPOUT, "gelu", batch_first=True)
            for _ in range(LAYERS)
        ]
        for layer in layers:
            # BERT has none between its two dense layers.
            layer.dropout = nn.Identity()
        self.encoder = nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH), *layers)
        self.classify = nn.Linear(WIDTH, CLASSES)

    def forward(self, words: Any) -> Any:
        return self.classify(self.encoder(words)[:, 0])


def time_in(row: Row, layout: Any) -> float:
    is_half = row.dtype == "float16"
    if row.network == "bert":
        net, x = Bert(), torch.randint(WORDS, (row.batch, TOKENS)).cuda()
    else:
        net, x = resnet50(), torch.rand(row.batch, *IMAGE).to("cuda", memory_format=layout)
    net.to("cuda", memory_format=layout).train(row.trains)
    if is_half and not row.trains:
        net, x = net.half(), x.half() if x.is_floating_point() else x
    optimizer = torch.optim.SGD(net.parameters(), gpu_rows.RATE, gpu_rows.MOMENTUM, fused=True)
    labels = torch.arange(row.batch).cuda()

    def train() -> None:
        with torch.autocast("cuda", torch.float16, enabled=is_half):
            loss = nn.functional.cross_entropy(net(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    with torch.inference_mode(not row.trains):
        step = train if row.trains else lambda: net(x)
        return gpu_rows.milliseconds(row, step, torch.cuda.synchronize)


def best_time(row: Row) -> float:
    layouts = [torch.contiguous_format] + [torch.channels_last] * (row.network == "resnet50")
    return min(time_in(row, layout) for layout in layouts)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    gpu_rows.report(best_time)
