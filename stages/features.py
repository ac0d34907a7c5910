"""Run one backbone over one dataset: for embeddings, feature maps, or augmented views."""

from pathlib import Path

from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    from fewsight.data.dataset import Dataset
    from fewsight.data.embeddings import write_embeddings
    from fewsight.encoders.backbone import Backbone, FeatureMaps

    data = Dataset(ARTIFACTS / "prepare" / plan["dataset"])
    options = plan["settings"][plan["model"]] | {"param": f"{plan['model']}.model"}
    if plan["kind"] != "augmented":
        backbone = (FeatureMaps if plan["kind"] == "maps" else Backbone)(**options)
        write_embeddings(folder, data.ids, backbone.embed(data.keys, data.files), backbone.config)
        if backbone.layers:
            chunks = backbone.embed_layers(data.keys, data.files)
            write_embeddings(folder / "layers", data.ids, chunks, backbone.config)
        return
    base = data.split("base")
    keys = [data.keys[row] for row in base.rows]
    for view in range(1, plan["settings"]["features_augmented"]["views"] + 1):
        backbone = Backbone(**options | {"layers": False}, view=view)
        chunks = backbone.embed(keys, lambda positions: data.files(base.rows[list(positions)]))
        write_embeddings(folder / str(view), base.ids, chunks, backbone.config)


if __name__ == "__main__":
    run(main)
