"""Caption one dataset's images, or take the user's own captions."""

from pathlib import Path

from fewsight.artifacts import write_table
from fewsight.data.captions import is_captions_file, read_captions
from fewsight.data.dataset import Dataset
from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    data, settings = Dataset(ARTIFACTS / "prepare" / plan["dataset"]), plan["settings"]["caption"]
    if is_captions_file(settings["model"]):
        path = Path(plan["path"], settings["model"])
        captions, config = read_captions(path, data.ids), {"model": path.name}
    else:
        from fewsight.encoders.captioner import Captioner

        captioner = Captioner(**settings, param="caption.model")
        captions, config = captioner.caption(data.keys, data.files), captioner.config
    write_table(folder / "captions.parquet", {"id": data.ids, "caption": captions}, config)


if __name__ == "__main__":
    run(main)
