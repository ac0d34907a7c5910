"""The commands on the README's first screen, with tiny models under the default models' names."""

import re
import shlex
import shutil

from fewsight.project.template import DEFAULTS
from fewsight.settings import read_yaml
from tests.projects import ROOT, Project, command, use_hub
from tests.tiny import write_folders

# .ci/run does these for real, and test_label_page.py the last.
ELSEWHERE = {
    f"python{(ROOT / '.python-version').read_text().strip()} -m venv env && . env/bin/activate",
    "pip install .",
    "make run",
    "make test",
    "fewsight label pile -o pets.model",
}


def test_the_first_screens_commands(hub, tmp_path, monkeypatch):
    params = read_yaml(DEFAULTS)
    blocks = [*params["features"].values(), params["text"], params["caption"]]
    for block, small in zip(blocks, ["vit", "dinov2", "clip", "clip", "blip"], strict=True):
        name = block["model"].removeprefix("hf-hub:").replace("/", "--")
        (files,) = (hub / f"models--tiny--{small}/snapshots").iterdir()
        shutil.copytree(files, tmp_path / f"hub/models--{name}/snapshots" / block["revision"])
    use_hub(monkeypatch, tmp_path / "hub")
    write_folders(tmp_path / "examples", {"cat": 4, "dog": 4})
    write_folders(tmp_path / "pile", {"a": 1, "b": 1}, first=9)

    screen = (ROOT / "README.md").read_text("utf-8").split("\n## ")[0]
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", screen)).splitlines()
    folder = tmp_path
    for words in (shlex.split(line, comments=True) for line in lines if line):
        if words[0] == "cd":
            folder /= words[1]
        elif words == ["dvc", "repro"]:
            Project(folder).repro()
        elif " ".join(words) not in ELSEWHERE:
            command(*words, cwd=folder)
    assert (tmp_path / "labels.csv").read_text().splitlines()[2].startswith("pile/b/09.png,dog,")
    assert (folder / "artifacts/report/index.html").exists()


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
