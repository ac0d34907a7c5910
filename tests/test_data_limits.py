"""Data files can't run code, write outside their folder, or take all memory, disk or time."""

import gzip
import io
import math
import os
import pickle
import stat
import sys
import tarfile
import zipfile
from threading import get_ident

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fewsight.data import decoding
from fewsight.data.archives import unpack
from fewsight.errors import FewsightError
from tests.layouts import array, prepared, refusals_under_caps, write

LIMIT = "over 100 times its size"
linux = pytest.mark.skipif(sys.platform != "linux", reason="caps a process as Linux does")


class Call:
    """Pickled, this asks for a call."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("function", [os.mkdir, np.loadtxt, exec])
def test_a_pickle_that_asks_for_code_is_refused_without_running(tmp_path, protocol, function):
    mark = str(tmp_path / "ran")
    argument = f"open({mark!r}, 'w')" if function is exec else mark
    write(tmp_path / "in/test.pkl", pickle.dumps({"data": Call(function, (argument,))}, protocol))
    with pytest.raises(FewsightError, match=f"asks for .*{function.__name__}, .*Nothing was run"):
        prepared(tmp_path / "in")
    assert not os.path.exists(mark)


def test_arrays_of_objects_are_refused(tmp_path):
    objects = np.array([None], object)
    write(tmp_path / "a/test.pkl", {"data": objects, "labels": [0]})
    with pytest.raises(FewsightError, match="an array of object"):
        prepared(tmp_path / "a")
    np.savez(write(tmp_path / "b/test.npz", b""), features=objects, targets=[0])
    with pytest.raises(FewsightError, match="not a plain array"):
        prepared(tmp_path / "b")


def header(shape):
    content = io.BytesIO()
    about = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, about)
    return content.getvalue()


def zip_of(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def tar_of(name, **facts):
    """Only a member's header."""
    member = tarfile.TarInfo(name)
    for key, value in facts.items():
        setattr(member, key, value)
    return member.tobuf()


@linux
def test_small_files_that_ask_for_much_are_refused_quickly(tmp_path):
    rebuild, arguments, state = np.zeros(2**17, ">i8").__reduce__()
    reused = [Call(rebuild, arguments, state) for _ in range(2000)]
    hollow = {"data": np.zeros((10**12, 0), np.uint8), "labels": np.zeros((10**12, 0))}
    rows = pa.BufferOutputStream()
    table = pa.table({"image": [{"bytes": bytes(2**25)}], "label": [0]})
    pq.write_table(table, rows, compression="zstd")
    files = {
        "zeros": ("npz", zip_of("features.npy", header((1, 2**26)) + bytes(2**26)), LIMIT),
        "rows": ("npz", zip_of("features.npy", header((10**12, 0))), LIMIT),
        "claim": ("npz", zip_of("features.npy", header((1, 10**6, 10**6, 3))), "ends early"),
        "reused": ("pkl", pickle.dumps(reused), LIMIT),
        "hollow": ("pkl", hollow, LIMIT),
        "shared": ("pkl", dict.fromkeys(range(3000), [array(0, 0)] * 3000), LIMIT),
        "allocation": ("pkl", pickle.dumps(Call(np.ndarray, ((10**10,),))), "not callable"),
        "memo": ("pkl", b"\x80\x02]r\xff\xff\xff\x7f.", "no attribute"),
        "length": ("pkl", b"\x80\x05\x96" + (10**12).to_bytes(8, "little"), "Can't read"),
        "hash": ("pkl", b"\x80\x02}N" + b"2\x86" * 60 + b"Ns.", "a tuple in place of"),
        "assignment": ("pkl", pickle.dumps(array(0, 0), 2)[:-1] + b"K\0]s.", "place of a dict"),
        "parquet": ("parquet", rows.getvalue().to_pybytes(), LIMIT),
    }
    paths = [
        write(tmp_path / n / f"test.{kind}", data).parent for n, (kind, data, _) in files.items()
    ]
    said = refusals_under_caps("prepare(DatasetSettings(path=str(path)), path / 'out')", paths)
    assert {name: text for name, text in said.items() if files[name][2] not in text} == {}


@linux
def test_archives_that_expand_too_far_are_refused_quickly(tmp_path):
    archives = {
        "large.tgz": gzip.compress(tar_of("large", size=10**12)),
        "many.tgz": gzip.compress(tar_of("empty") * 10**4),
        "zeros.zip": zip_of("zeros", bytes(2**26)),
    }
    paths = [write(tmp_path / name, content) for name, content in archives.items()]
    said = refusals_under_caps("unpack(path, path.with_suffix(''))", paths)
    assert {name: text for name, text in said.items() if LIMIT not in text} == {}


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "{}/out", "C:/out"])
@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_archives_stay_in_their_folder(tmp_path, name, kind):
    name = name.format(tmp_path)
    archive = write(tmp_path / f"a.{kind}", zip_of(name, "") if kind == "zip" else tar_of(name))
    with pytest.raises(FewsightError, match="outside its folder"):
        unpack(archive, tmp_path / "in")
    assert list(tmp_path.iterdir()) == [archive]


def test_archives_hold_no_links(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    archives = [write(tmp_path / "a.zip", zip_of(link, ".."))] + [
        write(tmp_path / f"{kind.decode()}.tar", tar_of("link", type=kind, linkname=".."))
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)
    ]
    for archive in archives:
        with pytest.raises(FewsightError, match="is a link or a device"):
            unpack(archive, tmp_path / "in")
    assert not (tmp_path / "in").exists()


def test_a_damaged_archive_is_named(tmp_path):
    with pytest.raises(FewsightError, match=r"cut\.tar is damaged"):
        unpack(write(tmp_path / "cut.tar", tar_of("file", size=999)), tmp_path / "in")


@pytest.mark.parametrize(("quick", "threads"), [(0, True), (math.inf, False)])
def test_only_slow_images_go_to_threads_and_few_at_a_time(monkeypatch, quick, threads):
    monkeypatch.setenv("FEWSIGHT_WORKERS", "2")
    monkeypatch.setattr(decoding, "_QUICK", quick)
    taken, results = [], []
    images = (taken.append(number) or number for number in range(600))
    for result in decoding.each(lambda number: (number, get_ident()), images):
        results.append(result)
        assert len(taken) - len(results) <= 4
    assert [number for number, _ in results] == list(range(600))
    assert any(thread != get_ident() for _, thread in results) == threads
