"""Anchors work, and can't make a small file stand for a huge one."""

import pytest

from fewsight.errors import FewsightError
from fewsight.settings import read_yaml


def read(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    return read_yaml(tmp_path / "params.yaml")


def levels(count, first, form):
    """Each level refers to the one before it wherever `form` has an @."""
    later = (f"a{n}: &a{n} {form.replace('@', f'*a{n - 1}')}" for n in range(1, count))
    return "\n".join([f"a0: &a0 {first}", *later])


def test_anchors_and_merge_keys(tmp_path):
    text = "a: &a {rate: 1e-4, on: no}\nb: {<<: *a, on: true}\nc: [*a, *a]"
    a = {"rate": 1e-4, "on": "no"}
    assert read(tmp_path, text) == {"a": a, "b": a | {"on": True}, "c": [a, a]}


def test_a_long_file_without_aliases(tmp_path):
    assert len(read(tmp_path, f"a: {'x' * 300_000}")["a"]) == 300_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (levels(12, "[x]", "[@,@,@,@,@,@,@,@,@]"), "aliases"),
        (levels(12, "[]", "[@,@,@,@,@,@,@,@,@]"), "aliases"),
        (levels(20, "{x: 1}", "{<<: [@, @, @]}"), "aliases"),
        (levels(3, "x" * 10_000, "[@,@,@,@,@,@,@,@,@]"), "aliases"),
        (levels(100, "[x]", "[@]"), "levels deep"),
        ("a: &a [*a, *a]", "inside its own anchor"),
        ("a: &a {<<: *a}", "inside its own anchor"),
        ("a: " + "[" * 5000 + "]" * 5000, "levels deep"),
        ("a: 2024-13-45", "not valid YAML"),
        ("", "must hold"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(FewsightError, match=f"params.yaml .*{cause}"):
        read(tmp_path, text)
