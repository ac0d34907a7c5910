"""Hash the definitions that decide a training result, so that only an edit to those retrains.

`code.py` hashes whole files with all their imports, which suits cheap stages. This follows names
from a trainer to the functions, classes and constants that it uses.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path

from fewsight.data.dataset import content_key
from fewsight.project.code import list_module_files

_SHARED_ROOTS = ("fewsight.training.stage.train_planned", "fewsight.data.images.DECODING")
_EXCLUDED_PREFIXES = (
    # Storage, messages and scheduling, which change no value.
    *("fewsight.artifacts.", "fewsight.errors.", "fewsight.machine.", "fewsight.parallel."),
    *("fewsight.cache.", "fewsight.forking.", "fewsight.progress."),
    *("fewsight.data.decoding.", "fewsight.inputs.consistency."),
    *("fewsight.training.loop.SAVE_SECONDS.", "fewsight.training.validation.digest."),
    # They list every method and input, and the plan holds what they give for this one.
    *("fewsight.inputs.table.", "fewsight.methods.registry.", "fewsight.settings.parse."),
    # The prepared dataset holds a hash of each image's decoded pixels.
    "fewsight.data.images.decode.",
)
_IGNORED_FIELDS = ("returns", "type_comment", "type_params", "kind")


class _Module:
    """A source file's top-level statements by the name that they define, and its imports."""

    def __init__(self, file: Path) -> None:
        tree = ast.parse(file.read_bytes())
        self.statements = [x for x in tree.body if not isinstance(x, ast.Import | ast.ImportFrom)]
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)  # "" for side effects
        for statement in self.statements:
            self.definitions[_get_defined_name(statement)].append(statement)
        self.imports: dict[str, set[str]] = defaultdict(set)  # dotted origins by local name
        for name, origin in _list_imports(tree, file):
            self.imports[name].add(origin)


class TrainingCode:
    """The training code of the project in the working directory."""

    def __init__(self) -> None:
        self._modules: dict[Path, _Module] = {}

    def compute_hash(self, names: Iterable[str], files: Iterable[Path] = ()) -> str:
        """Of the dotted `names`, the whole `files`, the shared training code, and all they use."""
        search = _Search(self._modules)
        for name in (*_SHARED_ROOTS, *names):
            search.add_dotted_name(name)
        for file in files:
            search.add_file(file)
        search.add_used_methods()
        per_file = (sorted(parts.items()) for parts in search.parts.values())
        texts = sorted("\n".join(text for _, text in parts) for parts in per_file)
        return content_key("\n".join(texts).encode())


class _Search:
    """Collects the code that is reachable from some names."""

    def __init__(self, modules: dict[Path, _Module]) -> None:
        self.parts: dict[Path, dict[tuple[int, str], str]] = defaultdict(dict)  # in source order
        self._modules, self._visited = modules, set[tuple[Path, str | None]]()
        self._attributes = set[str]()  # every attribute name that the collected code mentions
        self._unused_methods: list[tuple[Path, ast.FunctionDef]] = []

    def add_dotted_name(self, dotted_name: str) -> None:
        if f"{dotted_name}.".startswith(_EXCLUDED_PREFIXES):
            return
        if not (files := list(list_module_files(dotted_name))):  # another library's
            return
        file, name = files[-1], dotted_name.rpartition(".")[2]
        is_module = name in ("*", file.stem) and name not in self._parse(file).definitions
        if is_module or not dotted_name.startswith("fewsight."):
            self.add_file(file)
        else:
            self._add_name(file, name)

    def add_file(self, file: Path) -> None:
        """All of a user's file, or of a module that is imported whole."""
        if (file, None) not in self._visited:
            self._visited.add((file, None))
            module = self._parse(file)
            for statement in module.statements:
                self._add_statement(file, statement)
            for name in list(module.imports):
                self._add_name(file, name)

    def add_used_methods(self) -> None:
        while used := [pair for pair in self._unused_methods if pair[1].name in self._attributes]:
            self._unused_methods = [pair for pair in self._unused_methods if pair not in used]
            for file, method in used:
                self._add_statement(file, method)

    def _add_name(self, file: Path, name: str) -> None:
        dotted_name = ".".join([*file.with_suffix("").parts[1:], name, ""])
        if (file, name) in self._visited or dotted_name.startswith(_EXCLUDED_PREFIXES):
            return
        self._visited.add((file, name))
        module = self._parse(file)
        for origin in module.imports.get(name, ()):
            self.parts[file][0, f"{name} {origin}"] = f"import {origin} as {name}"
            self.add_dotted_name(origin)
        for statement in module.definitions.get(name, ()):
            self._add_statement(file, self._defer_methods(file, statement))
        for implicit_name in ("", "*"):  # side effects, and `from module import *`
            self._add_name(file, implicit_name)

    def _defer_methods(self, file: Path, statement: ast.stmt) -> ast.stmt:
        """A class without its methods, which count once their name is used.

        That excludes a network's, which torch calls by name.
        """
        if not isinstance(statement, ast.ClassDef):
            return statement
        is_dataclass = any("dataclass" in ast.unparse(x) for x in statement.decorator_list)
        if not is_dataclass and any(ast.unparse(x) != "NamedTuple" for x in statement.bases):
            return statement
        methods = [
            x
            for x in statement.body
            if isinstance(x, ast.FunctionDef) and not x.name.startswith("__")
        ]
        self._unused_methods += [(file, method) for method in methods]
        shell = copy(statement)
        shell.body = [x for x in statement.body if x not in methods]
        return shell

    def _add_statement(self, file: Path, statement: ast.stmt) -> None:
        names = set[str]()
        if text := _serialize(statement, names, self._attributes):
            self.parts[file][statement.lineno, text] = text
        for name in names:
            self._add_name(file, name)

    def _parse(self, file: Path) -> _Module:
        if file not in self._modules:
            self._modules[file] = _Module(file)
        return self._modules[file]


def _serialize(node: object, names: set[str], attributes: set[str]) -> str:
    """Code without docstrings, annotations and messages. Fills `names` and `attributes`.

    Unlike `ast.dump`, it omits empty fields, which new versions of Python add.
    """
    match node:
        case list():
            return ",".join(filter(None, (_serialize(x, names, attributes) for x in node)))
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("note"))) | ast.Pass():
            return ""
        case ast.If(ast.Name("TYPE_CHECKING")):
            return ""
        case ast.Raise():
            return "raise"
        case ast.arg(name):
            return name
        case ast.Constant(value):
            attributes.add(str(value))  # for `getattr`
            return repr(value)
        case ast.Name(name):
            names.add(name)
        case ast.Attribute(attr=name):
            attributes.add(name)
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((key, value) for key, value in ast.iter_fields(node) if key not in _IGNORED_FIELDS)
    texts = ((key, _serialize(value, names, attributes)) for key, value in fields if value)
    return f"{type(node).__name__}({' '.join(f'{key}=[{text}]' for key, text in texts if text)})"


def _get_defined_name(statement: ast.stmt) -> str:
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.TypeAlias(ast.Name(name)):
            return name
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return ""


def _list_imports(node: ast.AST, file: Path) -> Iterator[tuple[str, str]]:
    """Each local name with its dotted origin, also inside functions."""
    match node:
        case ast.Import(aliases):
            yield from ((x.asname or x.name.partition(".")[0], x.name) for x in aliases)
        case ast.ImportFrom(module, aliases, level):
            package = [part for part in file.parts[:-level] if part != "pipeline"] if level else []
            prefix = ".".join(filter(None, [*package, module]))
            yield from ((x.asname or x.name, f"{prefix}.{x.name}") for x in aliases)
        case ast.If(ast.Name("TYPE_CHECKING")) | ast.expr():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _list_imports(child, file)
