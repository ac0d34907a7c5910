"""Tables of labels as people, spreadsheets and other tools save them."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fewsight.classifier.inputs import read_examples
from fewsight.data.captions import is_captions_file, read_captions
from fewsight.data.labels import refuse_lookalikes
from fewsight.errors import FewsightError
from tests.test_layouts import classes, in_tmp_path, put, read  # noqa: F401

CLEAN = [("in/a.jpg", "cat"), ("in/b.png", "dog")]
ROWS = "a.jpg,cat\nb.png,dog\n"


def examples(text=None, name="in/labels.csv"):
    put([path for path, _ in CLEAN])
    if text is not None:
        put({name: text})
    return read_examples(Path(name)).examples


def pairs(*given, **named):
    return [(example.image.id, example.label) for example in examples(*given, **named)]


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{header}\n{ROWS}"
            for header in ["file_name,labels", "Image,Class", "FileName,Species"]
        ),
        "image_id,category\na,cat\nb,dog",
        "id,filename,class_id,class_name\n1,a.jpg,0,cat\n2,b.png,1,dog",
        "path,label,category\na.jpg,cat,pet\nb.png,dog,pet",
        'path,label,notes\nA.JPG,cat,"two,\nlines"\n./b.png,"dog" ,5" wide',
        "sep=;\nImages\n\npath;label\na.jpg;cat\n\ufeffpath;label\nb.png;dog\na.jpg;cat",
        "path,label\na.jpg,cat\0\nb.png,\xa0dog",
        "path,label,set\na.jpg,cat,1\nb.png,dog,2",
    ],
)
def test_usual_columns_and_spellings(text):
    assert pairs(text) == CLEAN


def test_json_lines_and_parquet():
    rows = [{"path": "a.jpg", "label": 1.0}, {"path": "b.png", "label": 2}, {"path": "c.jpg"}]
    expected = [("in/a.jpg", "1"), ("in/b.png", "2")]
    assert pairs("\n".join(map(json.dumps, rows)), "in/labels.jsonl") == expected
    pq.write_table(pa.Table.from_pylist(rows), "in/labels.parquet")
    assert pairs(name="in/labels.parquet") == expected


def test_blank_labels_and_unused_columns_are_told(capsys):
    assert pairs(f"path,label,gruop,probability\n{ROWS}c.jpg,,x,1\nd.jpg, ") == CLEAN
    told = capsys.readouterr().err
    assert "Skipped 2 of 4 rows" in told
    assert "not used in in/labels.csv: 'gruop'. " in told


@pytest.mark.parametrize("name", ["group", "Groups", "group_id", "Patient ID"])
def test_names_for_the_group(name):
    assert [e.group for e in examples(f"path,label,{name}\na.jpg,cat,7\nb.png,dog")] == ["7", ""]


def test_a_split_column():
    put(["in/c.jpg", "in/d.jpg"])
    examples("path,label,Split\na.jpg,cat,Train\nb.png,dog,\nc.jpg,cat,dev\nd.jpg,dog,later")
    assert read("in/labels.csv") == ({"cat": 1, "dog": 1}, {"dev": {"cat": 1}, "later": {"dog": 1}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('path,label\na.jpg,"cat\nb.png,dog\n', "line 2: a quote"),
        ('path,label\na.jpg,"cat\nb.png,"dog"\n', "line 2: a quote"),
        ('path,label\na,"cat\nb,dog"\n', "line 2: a quote"),
        ('path,label\n"a.jpg,cat\nb.png,dog\n', "line 2: a quote"),
        ('path,label,notes\na.jpg,cat,"\nb.png,dog,"\n', "line 2: a quote"),
        ('path,label\na.jpg,"cat\n' + "b.png,dog\n" * 20000, "line 2: a quote"),
        ("path,label,Corrected label\na.jpg,cat,fox\nb.png,dog", "both 'label' and 'Corrected"),
        ("path,species,breed\na.jpg,dog,pug\nb.png,dog,lab", "both 'species' and 'breed'"),
        ("path,label,label\n" + ROWS, "two 'label' columns"),
        (f"path,label\n{ROWS}a.jpg,dog", "line 4: .* the label 'dog', and 'cat'"),
        ("path,cat,dog\na.jpg,1,1", "line 2: several labels"),
        ("path,animal\n" + ROWS, "no header row with label.*It has: path, animal"),
        (ROWS + "c.jpg,sea, lion", "no header row with path"),
        ("path,label\na.jpg,\n", "no row with a label"),
        ("path,label\n,cat\n", "line 2: 'path' is empty"),
        ("path,label\nc.jpg,cat\n", "None of the pictures"),
        ("PK\x03\x04", "spreadsheet workbook"),
    ],
    ids=lambda text: text[:30],
)
def test_an_ambiguous_table_names_the_cause(text, message):
    with pytest.raises(FewsightError, match=message):
        examples(text)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        *((suffix, "save it as 'CSV UTF-8'") for suffix in ("xlsx", "XLS", "ods")),
        ("jsonl", "line 1: not a JSON object"),
        ("parquet", "not a whole Parquet file"),
    ],
)
def test_other_files_are_named_as_such(suffix, message):
    with pytest.raises(FewsightError, match=message):
        examples("text", f"in/labels.{suffix}")


def test_a_pipe_is_not_read():
    os.mkfifo("labels.csv")
    with pytest.raises(FewsightError, match="not a regular file"):
        examples(name="labels.csv")


def test_an_id_that_fits_two_files_is_refused():
    put(["in/a.png"])
    with pytest.raises(FewsightError, match=r"could be in/a\.jpg or in/a\.png"):
        examples("id,label\na,cat")


def test_a_namesake_in_the_working_folder_stands_in_for_nothing():
    put(["a.jpg", "c.jpg"])
    assert pairs(f"path,label\n{ROWS}c.jpg,cat") == [*CLEAN, ("in/c.jpg", "cat")]


def test_paths_from_the_working_folder_or_from_above_the_table(tmp_path, monkeypatch):
    assert pairs("path,label\nin/a.jpg,cat\nin/b.png,dog", "out/labels.csv") == CLEAN
    monkeypatch.chdir("in")
    assert read(tmp_path / "out/labels.csv") == ({"cat": 1, "dog": 1}, {})


@pytest.mark.parametrize("header", ["class_id,class_name", "ID,Name", "label,Display name"])
def test_usual_columns_of_classes_csv(header):
    classes("in")
    put({"in/classes.csv": f"{header}\ncat,lynx"})
    assert read() == ({"lynx": 2, "dog": 2}, {})
    put({"in/classes.csv": "class_id,nmae\ncat,lynx"})
    with pytest.raises(FewsightError, match="no column 'name' or 'split', but 'nmae'"):
        read()


def test_usual_columns_of_captions_csv():
    put({"captions.csv": 'file_name,text\na/1,"two\nlines"\na/2.png,plain'})
    assert read_captions(Path("captions.csv"), ["a/1.png", "a/2.png"]) == ["two\nlines", "plain"]
    assert is_captions_file("captions.xlsx")


@pytest.mark.parametrize(
    ("known", "new", "cause"),
    [
        ("cat", "Cat", "upper and lower case"),
        ("A", "a", "upper and lower case"),
        *(("001", new, "leading zeros") for new in ("1", "1.0", "1,0", "1E+00")),
        ("class_01", "class_1", "leading zeros"),
        ("sea_lion", "Sea  lion", "spacing"),
        ("zèbre", "ze\u0300bre", "Unicode form"),
        *(("zèbre", new, "text encoding") for new in ("zÃ¨bre", "z√®bre", "z\ufffdbre")),
        ("voilà", "voilÃ", "text encoding"),
        ("кошка", "?????", "text encoding"),
    ],
)
def test_lookalike_labels_are_refused(known, new, cause):
    for labels, model in [([new], [known]), ([known] * 5 + [new], [])]:
        with pytest.raises(FewsightError, match=cause):
            refuse_lookalikes(labels, model)
    refuse_lookalikes([new, known], [known, new])  # a model keeps the classes that it has


def test_a_label_that_became_a_date_is_refused():
    with pytest.raises(FewsightError, match="'Oct-20' looks like a date"):
        refuse_lookalikes(["Oct-20"], ["10-20", "20-40"])


def test_labels_that_only_resemble_each_other_are_classes():
    different = [
        "1.5",
        "1.05",
        "15",
        "-1",
        "1",
        "10",
        "A+",
        "A-",
        "e",
        "é",
        "?",
        "猫",
        "none",
        "_none",
    ]
    assert refuse_lookalikes([*different, "a", "A", "letter_b", "letter_B", 1, 2.5]) is None
    assert refuse_lookalikes(["A"] * 3, known=["a"]) is None
