"""Every form in which benchmarks come, through `prepare`."""

import pickle
import tempfile
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fewsight.data.benchmark import benchmarks, find
from fewsight.data.dataset import Class
from fewsight.data.prepare import DatasetSettings
from fewsight.data.readers import pickles
from fewsight.errors import FewsightError
from tests.forms import (
    aircraft,
    bertinetto,
    cars,
    cifar,
    class_folders,
    cose_mini,
    cub,
    easy_places,
    easyfsl,
    eurosat,
    feat,
    filelist_json,
    framed,
    frn_folders,
    frn_inat,
    gidaris,
    hub_parquet,
    inat,
    kaggle_plants,
    learn2learn,
    lemma_folders,
    metaoptnet,
    named_folders,
    nameless,
    nested_places,
    numbered_folders,
    plant_village,
    pooled_folders,
    ravi,
    ren_cache,
    ren_npz,
    ren_png,
    species,
    tadam,
)
from tests.layouts import (
    EACH,
    FILES,
    array,
    assert_holds,
    by_split,
    class_images,
    few,
    png,
    prepared,
    read_source,
    stack,
    write,
    write_folders,
)

quick = settings(derandomize=True, database=None, deadline=None, max_examples=25)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


FORMS = {
    "mini_imagenet": [
        class_folders,
        frn_folders,
        ravi,
        easyfsl,
        gidaris,
        ren_cache,
        cose_mini,
        learn2learn,
        lemma_folders,
    ],
    "tiered_imagenet": [frn_folders, ren_png, ren_npz, lemma_folders],
    "cifar_fs": [cifar, hub_parquet, metaoptnet, bertinetto, pooled_folders, class_folders],
    "fc100": [cifar, hub_parquet, metaoptnet, tadam, numbered_folders, learn2learn],
    "cub_frn": [cub, frn_folders],
    "cub_chen": [cub, filelist_json, class_folders],
    "cub_feat": [cub, feat],
    "aircraft_fs": [aircraft, numbered_folders],
    "meta_inat": [inat, frn_inat],
    "tiered_meta_inat": [inat, frn_inat],
    "places": [nested_places, easy_places],
    "cars": [cars, named_folders],
    "crop_disease": [kaggle_plants, plant_village],
    "eurosat": [eurosat],
}
AWKWARD = {
    "cifar_fs": ["crab", "train"],
    "aircraft_fs": ["F/A-18", "Cessna 172"],
    "places": ["arena-hockey", "arena-rodeo", "desert_road"],
    "cars": ["174"],
    "crop_disease": ["Corn_(maize)___Common_rust_", "Pepper,_bell___healthy"],
}


def classes_for(benchmark, form):
    if "inat" in benchmark:
        return species(benchmark)
    awkward = [] if form in (metaoptnet, learn2learn) else AWKWARD.get(benchmark, [])
    return few(benchmark) + [row for row in find(benchmark).listed if row.id in awkward]


def test_every_benchmark_has_a_form_here():
    assert FORMS.keys() == benchmarks().keys()


@pytest.mark.parametrize(
    ("benchmark", "form"), [(name, form) for name, forms in FORMS.items() for form in forms]
)
def test_classes_splits_colours_and_crops(root, benchmark, form):
    rows = classes_for(benchmark, form)
    form(root, rows, benchmark)
    data = prepared(root, benchmark)
    assert_holds(data, rows)
    assert (data.about["benchmark"], data.about["named"]) == (benchmark, True)
    assert not [phrase for phrase in data.departures() if "box" in phrase]


@pytest.mark.parametrize(
    ("benchmark", "form", "box", "shape"),
    [
        ("cub_frn", cub, None, (16, 24)),
        ("cub_frn", cub, False, (50, 60)),
        ("cub_chen", lambda *a: cub(*a, framed), None, (50, 60)),
        ("cub_chen", lambda *a: cub(*a, framed), True, (16, 24)),
        ("aircraft_fs", aircraft, None, (16, 24)),
        ("aircraft_fs", aircraft, False, (30, 60)),  # without the banner
        ("aircraft_fs", lambda *a: aircraft(*a, "10 4 99 45"), None, (26, 50)),
        ("cars", lambda *a: cars(*a, framed), None, (50, 60)),
        ("cars", lambda *a: cars(*a, framed), True, (16, 24)),
        ("meta_inat", inat, None, (84, 84)),
    ],
)
def test_crop_rules(root, benchmark, form, box, shape):
    rows = classes_for(benchmark, form)
    form(root, rows, benchmark)
    data = prepared(root, benchmark, box=box)
    assert class_images(data, rows[0].id)[0].shape == (*shape, 3)
    assert ("box" in data.departures()[-1]) == (box is not None)


def test_cubs_images_without_their_boxes_are_not_taken_for_cropped(root):
    cub(root, few("cub_frn"), "cub_frn")
    images = root / "CUB_200_2011/images"
    assert prepared(images, "cub_frn").departures()[-1].startswith("whole pictures")
    assert "box" not in prepared(images, "cub_frn", box=True).departures()[-1]


def test_a_box_outside_its_image_is_a_fault_of_that_image(root):
    aircraft(root, few("aircraft_fs"), "", box="10 35 20 45")
    with pytest.raises(FewsightError, match=r"0000000\.jpg: its box lies outside it"):
        prepared(root, "aircraft_fs")


def test_cifars_planes_keep_their_rows_and_columns_under_both_benchmarks(root):
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    cifar(root, few("fc100"), "fc100")
    content = {"data": image.transpose(2, 0, 1).reshape(1, 3072), "fine_labels": [99]}
    write(root / "cifar-100-python/train", content)
    keys = prepared(root, "cifar_fs").keys
    data = prepared(root, "fc100")
    assert data.keys == keys
    assert (class_images(data, "worm")[0] == image).all()


def test_metaoptnets_tiered_labels_have_no_names_until_a_table_gives_them(root, capsys):
    rows = few("tiered_imagenet")
    ren_npz(root, rows, "")
    for name, _ in by_split(rows):
        write(root / f"{name}_labels.pkl", {"labels": [0, 1] * EACH})
    ids = [f"{split}-{label}" for split in FILES for label in (0, 1)]
    data = prepared(root, "tiered_imagenet")
    assert_holds(data, nameless(rows, ids))
    assert not data.about["named"]
    assert "rules out the methods that read names" in capsys.readouterr().err
    write(root / "classes.csv", "class_id,name\n" + "".join(f"{i},a {i}\n" for i in ids))
    data = prepared(root, "tiered_imagenet")
    assert (data.about["named"], data.classes[0].name) == (True, "a base-0")


def test_frns_tiered_folders_have_no_names(root):
    rows = few("tiered_imagenet")
    write_folders(root, rows, lambda row: f"{FILES[row.split]}/7_{rows.index(row)}")
    data = prepared(root, "tiered_imagenet")
    assert_holds(data, nameless(rows, [f"7_{k}" for k in range(6)]))
    assert not data.about["named"]


@pytest.mark.parametrize(
    ("benchmark", "stem"),
    [
        ("cifar_fs", "CIFAR_FS"),
        ("cub_frn", "cub_cropped"),
        ("aircraft_fs", "aircraft_fs"),
        ("meta_inat", "meta_iNat"),
        ("tiered_meta_inat", "tiered_meta_iNat"),
        ("places", "places"),
        ("cars", "Stanford_Car"),
        ("crop_disease", "CropDisease"),
        ("eurosat", "EuroSAT"),
    ],
)
def test_coselearners_labels_are_not_taken_for_the_benchmarks(root, benchmark, stem):
    rows = [Class("", "", "novel")] * 4
    data, labels = stack(list(enumerate(rows)))
    write(root / f"{stem}_test.pickle", {"data": list(data), "labels": np.array(labels)})
    write(root / "FC100_test.pickle", "of another benchmark")
    if "inat" in benchmark:
        write(root / f"{stem}_val.pickle", {"data": data, "labels": labels})
    data = prepared(root, benchmark)
    assert_holds(data, nameless(rows, "0123"))
    assert not data.about["named"]


def test_meta_inat_without_its_annotations(root):
    rows = few("meta_inat")
    write_folders(root, rows, lambda row: row.id)
    data = prepared(root, "meta_inat")
    assert_holds(data, nameless(rows, [row.id for row in rows]))
    assert not data.about["named"]
    with pytest.raises(FewsightError, match=r"split by the groups in train_2017_bboxes\.json"):
        prepared(root, "tiered_meta_inat")


def test_all_of_tiereds_classes_are_told_apart_by_their_first_lemma(root):
    rows = find("tiered_imagenet").listed
    for name, part in by_split(rows):
        write(root / f"{name}_images_png.pkl", [None] * len(part))
        names = [f"{row.name}, more" for _, row in part]
        content = {"label_specific": np.arange(len(part)), "label_specific_str": names}
        write(root / f"{name}_labels.pkl", content)
    found = read_source(DatasetSettings(path=str(root), benchmark="tiered_imagenet"))
    assert [(c.id, c.name, c.split) for c in found] == sorted(rows)


@pytest.mark.parametrize("form", [ravi, cose_mini])
def test_lists_and_pickles_need_no_benchmark(root, form):
    rows = few("mini_imagenet")
    form(root, rows, "")
    assert_holds(prepared(root), [row._replace(name=row.id) for row in rows])


def test_own_class_folders_win_over_leftovers(root):
    write_folders(root, few("fc100"), lambda row: row.id)
    write(root / "train.csv", "filename,label\n0.jpg,x\n")
    write(root / "test.pkl", {})
    assert len(prepared(root).ids) == 6 * EACH


@pytest.mark.parametrize("form", [ravi, cose_mini, frn_folders])
def test_a_class_in_two_splits_is_refused(root, form):
    rows = few("mini_imagenet")
    form(root, [*rows, rows[0]._replace(split="novel")], "")
    with pytest.raises(FewsightError, match=f"Class '{rows[0].id}' is in both the"):
        prepared(root, "mini_imagenet")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My list;\n\n" + text.replace(",", ";").replace("filename", "Filename"),
        lambda text: text.replace("class_name,image_name", "Class Name,Image-Name"),
    ],
)
@pytest.mark.parametrize("form", [ravi, easyfsl])
def test_lists_as_people_save_them(root, form, save):
    form(root, few("mini_imagenet"), "")
    write(root / "val.csv", save((root / "val.csv").read_text()))
    assert_holds(prepared(root, "mini_imagenet"), few("mini_imagenet"))


def test_a_lists_missing_images_are_named(root):
    ravi(root, few("mini_imagenet"), "")
    first = min(root.glob("images/*"))
    first.unlink()
    with pytest.raises(FewsightError, match=f"{first.name}: can't be read"):
        prepared(root, "mini_imagenet")
    (root / "images").rename(root / "elsewhere")
    with pytest.raises(FewsightError, match="Put them in a folder named images"):
        prepared(root, "mini_imagenet")


def test_a_list_of_images_outside_the_dataset_needs_consent(root, tmp_path):
    file = write(tmp_path / "far/0.png", array(0, 0))
    content = {"label_names": ["far"], "image_names": [str(file)], "image_labels": [0]}
    write(root / "novel.json", content)
    with pytest.raises(FewsightError, match="DVC would not see changes"):
        prepared(root)
    assert prepared(root, follow_links=True).ids == [str(file)]


@pytest.mark.parametrize(
    ("benchmark", "form", "file"),
    [
        ("cifar_fs", cifar, "cifar-100-python/train"),
        ("cifar_fs", hub_parquet, "data/train.parquet"),
        ("fc100", tadam, "few-shot-val.npz"),
        ("tiered_imagenet", ren_npz, "val_labels.pkl"),
        ("cub_chen", filelist_json, "val.json"),
        ("cub_frn", cub, "CUB_200_2011/bounding_boxes.txt"),
        ("aircraft_fs", aircraft, "fgvc-aircraft-2013b/data/images_box.txt"),
        ("cars", cars, "devkit/cars_train_annos.mat"),
        ("meta_inat", inat, "train_2017_bboxes.json"),
    ],
)
def test_a_file_cut_short_is_named_and_never_skipped(root, benchmark, form, file):
    form(root, classes_for(benchmark, form), benchmark)
    content = (root / file).read_bytes()
    write(root / file, content[: len(content) // 2])
    with pytest.raises(FewsightError, match=f"Can't read .*{file}.*Download it again"):
        prepared(root, benchmark, skip_damaged=True)


def test_each_row_group_is_read_once(root, monkeypatch):
    hub_parquet(root, few("fc100"), "fc100")
    groups, read = [], pq.ParquetFile.iter_batches

    def counting(self, size, wanted, *more, **named):
        groups.extend(wanted)
        return read(self, size, wanted, *more, **named)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counting)
    prepared(root, "fc100")
    assert sorted(groups) == [0, 1, 2]


def test_a_pickle_of_python_2(tmp_path):
    """Its strings are bytes, and numpy had other module names."""
    content = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x03\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x03\xff\x00\x80tbU\x06labels]K\x07au."
    )
    loaded = pickles.load(write(tmp_path / "old.pkl", content))
    assert (loaded["data"].tolist(), loaded["labels"]) == ([255, 0, 128], [7])


@quick
@given(
    arrays(st.sampled_from(["u1", "<i8", ">i4", "?", "U3", "S2"]), array_shapes(min_side=0)),
    st.integers(0, pickle.HIGHEST_PROTOCOL),
    st.sampled_from([dict, OrderedDict, lambda **items: defaultdict(list, items)]),
    st.booleans(),
)
def test_pickles_of_any_protocol_give_their_arrays_back(values, protocol, mapping, turned):
    values = values.T if turned else values
    content = pickle.dumps(mapping(data=values, labels=[np.int32(3), "é"]), protocol)
    with tempfile.TemporaryDirectory() as folder:
        loaded = pickles.load(write(Path(folder, "any.pkl"), content))
    assert np.array_equal(loaded["data"], values)
    assert loaded["labels"] == [3, "é"]


@quick
@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.integers(1, 5), st.integers(0, 2))
def test_every_image_keeps_its_label_and_order_in_any_archive(labels, group, form):
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 4, 6, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder, "in/README.md"), "").parent
        if form == 0:
            write(root / "test.pickle", {"data": images, "labels": labels})
        elif form == 1:
            np.savez(root / "test_images.npz", images=images[..., ::-1])
            write(root / "test_labels.pkl", {"labels": labels})
        else:
            table = pa.table({"image": [{"bytes": png(i)} for i in images], "label": labels})
            pq.write_table(table, root / "test.parquet", row_group_size=group)
        data = prepared(root)
        assert not data.about["named"]
        for label in set(labels):
            assert np.array_equal(class_images(data, str(label)), images[np.equal(labels, label)])


@settings(quick, max_examples=100)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_pickle_with_any_byte_changed_is_read_or_plainly_refused(place, value):
    content = bytearray(pickle.dumps({"data": array(0, 0, (1, 2))[None], "labels": [0]}, 4))
    content[place % len(content)] = value
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder, "in/test.pkl"), bytes(content)).parent
        try:
            outcome = prepared(root).ids[0]
        except FewsightError as error:
            outcome = str(error)
    assert "test" in outcome
