"""`fewsight cache`."""

import os
import shutil
import time

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fewsight.artifacts import write_json
from fewsight.cache import fill
from fewsight.cache.prune import parse_size
from fewsight.cli import app
from fewsight.data.embeddings import read_config
from fewsight.encoders.store import Store
from fewsight.errors import FewsightError
from tests import tiny

HASH = "0" * 32


def cache(*words):
    result = CliRunner().invoke(app, ["cache", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def aged(path, days, size=None):
    if size is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
    os.utime(path, (time.time() - days * 86400,) * 2)
    return path


def config(model):
    return {"task": "features", "model": model, "revision": "1234e56789", "precision": "fp32"}


def stored(model, days, size=100_000):
    (store := Store(config(model))).add({"key": bytes(size)})
    return aged(next(store.folder.glob("*.parquet")), days)


def test_sizes_by_model_and_of_unfinished_training(store):
    assert cache() == f"{store} holds 0B.\n"
    stored("small", 1)
    stored("large", 2, size=2_000_000)
    aged(store / f"training/{HASH}.safetensors", 0, size=500_000)
    aged(store / f"store/{HASH}/{HASH}.parquet", 0, size=10)
    write_json(store / "theirs.json", "x" * 100_000)
    first, _, _, _, *rows = cache().splitlines()
    assert first == f"{store} holds 2.60MB."
    assert [row.split()[:-1] for row in rows] == [
        ["features", "large", "1234e567", "fp32", "2.00MB"],
        ["training", "(unfinished", "runs)", "500kB"],
        ["features", "small", "1234e567", "fp32", "101kB"],
        ["unknown", "10B"],
    ]


def test_pruning_goes_by_last_use(store):
    paths = {days: stored(f"model {days}", days) for days in (50, 40, 20, 10)}
    paths[5] = aged(store / f"training/{HASH}.safetensors", 5, size=100_000)
    assert "key" in Store(config("model 50"))

    def left_after(*options):
        cache("prune", *options)
        return [days for days, path in paths.items() if path.exists()]

    assert left_after() == [50, 40, 20, 10, 5]
    assert left_after("--unused-days", 30) == [50, 20, 10, 5]
    assert left_after("--to-size", "250kB") == [50, 5]
    assert left_after("--all") == []
    assert not list(store.glob("store/*"))


def test_pruning_spares_others_files_and_those_being_written(store):
    folder = stored("model", 9).parent
    aged(folder / f".{HASH}.tmp", 1, size=1)
    names = [f"{HASH}.parquet", f"store/mine/{HASH}.parquet", "training/best.safetensors"]
    spared = {aged(store / name, 9, size=1) for name in [*names, folder / "mine.parquet"]}
    spared |= {aged(folder / f".{'1' * 32}.tmp", 0, size=1), folder / "recipe.json"}
    cache("prune", "--all")
    assert set(filter(os.path.isfile, store.rglob("*"))) == spared


def test_sizes_as_people_write_them():
    assert list(map(parse_size, ["5GB", "1.5 m", "2KiB", "0B"])) == [5e9, 1.5e6, 2048, 0]
    for text in ["5", "lots", "-1GB", "1,5GB"]:
        with pytest.raises(FewsightError, match="such as 5GB"):
            parse_size(text)


def rows_in(store):
    return {
        (path.parent.name, row["key"]): row["value"]
        for path in store.rglob("*.parquet")
        for row in pq.read_table(path).to_pylist()
    }


def test_a_colleague_fills_the_store_adds_ten_images_and_captions_ten(project, store, encoded_rows):
    theirs = rows_in(store)
    shutil.rmtree(store)
    told = cache("fill", project.root)
    assert told.count("added 72 rows.\n") == 4
    ours = rows_in(store)
    assert ours.items() <= theirs.items()
    assert len({config for config, _ in ours}) == 5

    tiny.write_folders(project.root / "toy", {f"c{n:02}": 1 for n in range(10)}, first=6)
    project.repro(targets=["features", "encode_captions"])
    assert encoded_rows.pop("text", 0) <= 10
    assert encoded_rows == {"caption": 10, "features": 3 * 10}


def test_a_replaced_image_never_gets_the_old_ones_rows(project, store):
    shutil.rmtree(store)
    stages = project.root / "dvc.yaml"
    stages.write_text(
        stages.read_text()
        .replace('backbone: "${features}"', "backbone: [main, fusion]")
        .replace(
            "cmd: python -m stages.caption ", "frozen: true\n      cmd: python -m stages.caption "
        )
    )
    tiny.sample(0, 99).save(project.root / "toy/c00/00.png")
    project.repro(targets=["prepare"], single_item=True)
    told = cache("fill", project.root).splitlines()
    assert [line.split(":")[0] for line in told if "left out" not in line] == [
        "encode_captions/toy"
    ]


def test_views_are_filled_tokens_are_not_and_precision_is_pointed_out(project, store, monkeypatch):
    project.set(features_augmented={"views": 1}, encode_captions={"tokens": True})
    project.repro(targets=["features_augmented", "encode_captions"])
    shutil.rmtree(store)
    monkeypatch.setattr(fill, "resolve_precision", lambda *_, **__: "int8")
    told = dict(line.split(": ", 1) for line in cache("fill", project.root).splitlines())
    assert told["features_augmented/main/1"].startswith("added 30 rows.")
    assert told["encode_captions/toy"].startswith("left out, as token")
    made = read_config(project.artifacts / "features/toy/main")["precision"]
    assert "means int8 on this machine" in told["features/toy/main"]
    assert f"set this model's precision to {made}" in told["features/toy/main"]


def test_filling_needs_a_project_that_has_run(tmp_path):
    with pytest.raises(FewsightError, match=r"There is no dvc\.lock"):
        cache("fill", tmp_path)
