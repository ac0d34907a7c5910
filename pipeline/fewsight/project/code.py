"""The code that a stage runs, found from its imports.

Listed by hand in dvc.yaml, these files would triple dvc.lock, which DVC parses and writes again
after every stage. So `plan` puts their hashes in the one file that each stage depends on.
"""

import ast
import tokenize
from collections.abc import Iterator
from pathlib import Path

from fewsight.data.dataset import content_key

_ROOTS = {"fewsight": "pipeline", "stages": ".", "methods": "."}  # the folder of each package


class Code:
    """The source files of the project in the working directory."""

    def __init__(self) -> None:
        self._imports: dict[Path, set[Path]] = {}
        self._hashes: dict[Path, str] = {}

    def of(self, *modules: str) -> dict[str, str]:
        """The hashes of `modules`, by name or file, and of all that they import."""
        found: set[Path] = set()
        waiting = {Path(module) for module in modules if module.endswith(".py")}
        waiting |= {file for module in modules for file in list_module_files(module)}
        while waiting:
            found |= waiting
            for file in waiting - self._hashes.keys():
                self._hashes[file], self._imports[file] = code_hash(file), _imported_by(file)
            waiting = {other for file in waiting for other in self._imports[file]} - found
        return {file.as_posix(): self._hashes[file] for file in sorted(found)}


def code_hash(file: Path) -> str:
    """The same after an edit to comments alone, and in every version of Python."""
    with tokenize.open(file) as source:
        lines = source.readlines()
    for token in tokenize.generate_tokens(iter(list(lines)).__next__):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            code = lines[line - 1][:column].rstrip()
            lines[line - 1] = f"{code}\n" if code else ""
    return content_key("".join(lines).encode())


def _imported_by(file: Path) -> set[Path]:
    if file == Path("pipeline/fewsight/__init__.py"):  # which offers its names lazily
        return set()
    return {
        other
        for module in _modules(ast.parse(file.read_bytes()))
        for other in list_module_files(module)
    }


def _modules(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):  # imports are statements
                yield from _modules(child)


def list_module_files(name: str) -> Iterator[Path]:
    """The project's modules and packages along a dotted name."""
    parts = name.split(".")
    if parts[0] not in _ROOTS:
        return
    path = Path(_ROOTS[parts[0]])
    for part in parts:
        # By listing, since macOS would also find `cose.py` for the class `Cose`.
        if not path.is_dir() or part not in {child.stem for child in path.iterdir()}:
            return
        path /= part
        yield from filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py"])
