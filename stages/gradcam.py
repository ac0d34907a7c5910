"""Draw Grad-CAM maps of a few novel images, so that the report itself needs no model."""

from pathlib import Path

from stages.common import ARTIFACTS, Plan, run


def main(plan: Plan, folder: Path) -> None:
    from fewsight.inputs.artifacts import Loader
    from fewsight.machine import find_device
    from fewsight.methods.pmce.gradcam import write_maps

    inputs = Loader(ARTIFACTS, plan["reads"], plan["dataset"], find_device())
    backbone, count = plan["settings"][plan["model"]], plan["settings"]["gradcam"]["images"]
    write_maps(folder / "maps.npz", inputs, plan["dataset"], backbone, count)


if __name__ == "__main__":
    run(main)
