"""Near-duplicates in the pipeline act as one group."""

import pytest

from fewsight.data import near_duplicates
from fewsight.data.dataset import Dataset
from fewsight.data.near_duplicates import find_leaked_images, find_near_duplicates
from fewsight.data.prepare import DatasetSettings, prepare
from fewsight.errors import FewsightError
from tests.test_copies import files, photo
from tests.test_groups import prepare_dataset


def write_photos(root, seeds_by_directory, suffix="png"):
    """As JPEG, they are recompressed copies of the PNG files with the same seeds."""
    for directory, seeds in seeds_by_directory.items():
        (root / directory).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            photo(seed).save(root / directory / f"{seed:02}.{suffix}", quality=70)
    return root


def get_seeds(ids):
    return [int(image_id[-6:-4]) for image_id in ids]


def get_sides(data):
    novel = data.split("novel")
    pairs = list(zip(get_seeds(novel.ids), data.is_test(novel), strict=True))
    return ([seed for seed, is_test in pairs if is_test == side] for side in (False, True))


def test_test_images_that_duplicate_training_images_are_left_out(tmp_path, capsys):
    root = write_photos(tmp_path / "in", {"train/a": range(3), "train/b": range(3, 6)})
    write_photos(root, {"test/a": [0, 1, 4], "test/b": [3, 5]}, "jpg")
    with pytest.raises(FewsightError, match="none is a fair test, as a near-duplicate"):
        prepare_dataset(root, True)
    write_photos(root, {"test/a": [10, 11], "test/b": [12]})
    capsys.readouterr()
    training, test = get_sides(prepare_dataset(root, True))
    assert (sorted(training), test) == (list(range(6)), [10, 11, 12])
    assert "training split too (5):\n  test/a/00.jpg\n" in capsys.readouterr().err


@pytest.mark.parametrize("cap", [None, 6])
def test_a_held_out_split_keeps_them_on_one_side(tmp_path, cap):
    for suffix in ("png", "jpg"):
        root = write_photos(tmp_path / "in", {"a": range(10), "b": range(10, 20)}, suffix)
    training, test = get_sides(prepare_dataset(root, True, max_per_class=cap))
    assert not {*training} & {*test}
    assert (len(training), len(test)) == ((12, 12) if cap else (24, 16))


def test_they_are_one_group_and_join_the_given_groups(tmp_path):
    root = write_photos(tmp_path / "in", {"a": [0, 1, 2], "b": [3, 4]})
    write_photos(root, {"b": [0]}, "jpg")
    (root / "metadata.csv").write_text(
        "path,label,group\na/00.png,a,x\na/01.png,a,x\nb/00.jpg,b,y\nb/03.png,b,y\n"
    )
    assert prepare_dataset(root).split("novel").groups.tolist() == [0, 0, 1, 0, 0, 2]


def test_a_novel_duplicate_of_a_base_image_is_replaced_within_the_cap(tmp_path, capsys):
    root = write_photos(tmp_path / "in", {"train/z": [0, 1], "val/y": [2, 3], "test/a": [4, 5, 6]})
    write_photos(root, {"test/a": [0, 2]}, "jpg")
    data = prepare_dataset(root, max_per_class=2, sampling="first")
    seeds = [get_seeds(data.split(name).ids) for name in ("base", "val", "novel")]
    assert seeds == [[0, 1], [2, 3], [4, 5]]
    assert "test/a/00.jpg is a near-duplicate of train/z/00.png" in capsys.readouterr().err


def test_a_novel_duplicate_of_another_datasets_base_image_is_found(tmp_path):
    write_photos(tmp_path / "source", {"train/a": [0, 1], "val/b": [2], "test/c": [3]})
    write_photos(tmp_path / "target", {"d": [1, 3], "e": [2, 9]}, "jpg")
    for name in ("source", "target"):
        prepare(DatasetSettings(path=str(tmp_path / name)), tmp_path / "out" / name)
    source, target = (Dataset(tmp_path / "out" / name) for name in ("source", "target"))
    assert find_leaked_images(source, target) == ["d/01.jpg", "e/02.jpg"]


def test_a_benchmark_keeps_its_near_duplicates(tmp_path):
    for suffix in ("png", "jpg"):
        root = write_photos(tmp_path / "in", {"AnnualCrop": range(2), "Forest": [2, 3]}, suffix)
    novel = prepare_dataset(root, benchmark="eurosat", max_per_class=3).split("novel")
    assert (get_seeds(novel.ids), novel.groups) == ([0, 0, 1, 2, 2, 3], None)


def test_a_search_in_blocks_finds_duplicates_within_and_across_classes(monkeypatch):
    monkeypatch.setattr(near_duplicates, "BLOCK_SIZE", 24)
    images = [photo(seed) for seed in range(40)]
    images += [images[3].resize((120, 90)), images[25].point(lambda level: level * 1.2)]
    labels = [str(row // 5) for row in range(40)] + ["7", "5"]
    numbers = find_near_duplicates(list(files(images).values()), labels).tolist()
    assert numbers[40:] == [numbers[3], numbers[25]]
    assert len(set(numbers)) == 40
