"""Work on an image a strip at a time, so that no step makes a copy of the whole."""

from collections.abc import Callable, Iterator

from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right, bottom

_PIXELS = 2**18  # in a strip


def strips(size: tuple[int, int], multiple: int = 1) -> Iterator[Box]:
    """From the top down. Each but the last has a number of rows that `multiple` divides."""
    width, height = size
    rows = multiple * max(1, _PIXELS // (width * multiple))
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


def assemble(
    size: tuple[int, int], make: Callable[[Box], Image.Image], shrink: int = 1
) -> Image.Image:
    """The image of `size` whose strips `make` gives, with each side divided by `shrink`."""
    for box in strips(size, shrink):
        strip, top = make(box).reduce(shrink), box[1] // shrink
        if top == 0:
            whole = Image.new(strip.mode, (strip.width, -(-size[1] // shrink)))
        whole.paste(strip, (0, top))
    return whole
