"""An encoder that costs nothing, for tests of what lies around the model."""

from fewsight.data.dataset import content_key
from fewsight.encoders.base import Encoder, Loaded


class Echo(Encoder):
    """A row is its input, then the first input of its batch, so other batches give other rows."""

    task, version, batch, cuda_batch = "echo", 1, 3, 3

    def __init__(self, model, precision="fp32", **options):
        super().__init__(str(model), revision="main", precision=precision, param="echo", **options)

    def load(self):
        return Loaded(bytes, lambda batch: [item + b"|" + batch[0] for item in batch])

    def chunks(self, items, read=None):
        keys = list(map(content_key, items))
        return self.rows(keys, read or (lambda at: (items[p] for p in at)), progress=False)

    def run(self, items, read=None):
        return [row for chunk in self.chunks(items, read) for row in chunk]


def numbers(count):
    return [b"%d" % number for number in range(count)]
