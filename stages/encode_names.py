"""Embed one dataset's class names, with each text encoder that a method needs."""

from pathlib import Path

from fewsight.data.dataset import read_classes
from fewsight.data.embeddings import write_embeddings
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    from fewsight.encoders.text import TextEncoder

    classes = read_classes(ARTIFACTS / "prepare" / plan["dataset"])
    encoder = TextEncoder(**plan["settings"][plan["model"]], param=f"{plan['model']}.model")
    settings = plan["settings"]["encode_names"]
    names = encoder.embed_names([c.name for c in classes], settings["templates"])
    write_embeddings(folder, [c.id for c in classes], [names], encoder.config | settings)


if __name__ == "__main__":
    run(main)
