"""Embed one dataset's captions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewsight.artifacts import read_table
from fewsight.data.embeddings import write_embeddings, write_tokens
from fewsight.parallel import batches
from stages.common import ARTIFACTS, Plan, run

_AT_ONCE = 65_536


def main(plan: Plan, folder: Path) -> None:
    from fewsight.encoders.base import SEGMENT_ROWS
    from fewsight.encoders.text import TextEncoder

    table, captioner = read_table(ARTIFACTS / "caption" / plan["dataset"] / "captions.parquet")
    settings = plan["settings"]
    encoder = TextEncoder(**settings["text"], **settings["encode_captions"], param="text.model")
    ids, captions = table["id"].to_pylist(), table["caption"].to_pylist()

    def embedded() -> Iterator[np.ndarray]:
        """In parts, so that memory stays constant. A second pass reads the store."""
        return (rows for part in batches(captions, _AT_ONCE) for rows in encoder.embed(part))

    config = encoder.config | {"captioner": captioner}
    sentences = map(np.stack, batches((rows[0] for rows in embedded()), SEGMENT_ROWS))
    write_embeddings(folder, ids, sentences, config)
    if encoder.tokens:
        write_tokens(folder / "tokens.npz", ids, (rows[1:] for rows in embedded()), config)


if __name__ == "__main__":
    run(main)
