"""The field's backbones, for weights that come without a library: ours, or a user's."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

WIDTHS = {"conv4": (64, 64, 64, 64), "resnet12": (64, 160, 320, 640)}
_SLOPE = 0.1


def build(architecture: str, size: int, widths: Sequence[int] | None = None) -> nn.Module:
    """A network from normalised pixels to (images, its `num_features`)."""
    if architecture in WIDTHS:
        return convolutional(architecture, size, widths)
    import timm

    return timm.create_model(
        "swin_tiny_patch4_window7_224", img_size=size, num_classes=0, drop_path_rate=0.1
    )


def convolutional(
    architecture: str, size: int, widths: Sequence[int] | None = None, pools: int = 4
) -> Blocks:
    """Conv-4 or ResNet-12, whose first `pools` blocks halve the map."""
    kind = Conv4 if architecture == "conv4" else ResNet12
    return kind(size, widths or WIDTHS[architecture], pools)


def channels_last(maps: Tensor) -> Tensor:
    """The layout in which convolutions are fastest, on a CPU and a GPU alike."""
    return maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


class Blocks(nn.Sequential):
    """Four blocks, under the usual names of their weights."""

    num_features: int

    def __init__(
        self, block: type[nn.Module], size: int, widths: Sequence[int], pools: int
    ) -> None:
        pairs = enumerate(pairwise([3, *widths]), 1)
        super().__init__(OrderedDict({f"layer{n}": block(*pair, n <= pools) for n, pair in pairs}))
        self.channels, self.side = widths[-1], size >> pools  # of the last map

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_blocks(pixels)[0]

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self.with_blocks(pixels)[1][-1]

    def with_blocks(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The embeddings, and each block's map."""
        maps = [channels_last(pixels)]
        for block in self:
            maps.append(block(maps[-1]))
        return self.embedding(maps[-1]), maps[1:]

    def embedding(self, maps: Tensor) -> Tensor:
        raise NotImplementedError


class Conv4(Blocks):
    """Vinyals et al. (2016). Its embedding is the whole last map."""

    def __init__(self, size: int, widths: Sequence[int], pools: int) -> None:
        super().__init__(ConvBlock, size, widths, pools)
        self.num_features = self.channels * self.side**2

    def embedding(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)


class ConvBlock(nn.Module):
    def __init__(self, before: int, width: int, pool: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, width, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(width)
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.bn(self.conv(x))).relu()  # the same as pooling last, on a quarter


class ResNet12(Blocks):
    """Oreshkin et al. (2018), as Lee et al. (2019) widened it."""

    def __init__(self, size: int, widths: Sequence[int], pools: int) -> None:
        super().__init__(_ResidualBlock, size, widths, pools)
        self.num_features = self.channels

    def embedding(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


class _ResidualBlock(nn.Module):
    def __init__(self, before: int, width: int, pool: bool) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()
        self.conv1, self.conv2, self.conv3 = (
            nn.Conv2d(channels, width, 3, padding=1, bias=False)
            for channels in (before, width, width)
        )
        self.bn1, self.bn2, self.bn3 = (nn.BatchNorm2d(width) for _ in range(3))
        self.downsample = nn.Sequential(
            nn.Conv2d(before, width, 1, bias=False), nn.BatchNorm2d(width)
        )

    def forward(self, x: Tensor) -> Tensor:
        y = leaky_relu(self.bn1(self.conv1(x)), _SLOPE, inplace=True)
        y = leaky_relu(self.bn2(self.conv2(y)), _SLOPE, inplace=True)
        y = self.bn3(self.conv3(y)) + self.downsample(x)
        return leaky_relu(self.pool(y), _SLOPE)
