"""Read old pickles of arrays and plain containers, without running anything that they name."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fewsight.data.limits import refuse_expansion
from fewsight.data.readers.location import reading
from fewsight.errors import FewsightError


def load(path: Path) -> Any:
    """The content of a pickle. Python 2's strings come as bytes, except an outer dict's keys."""
    with reading(path), path.open("rb") as file:
        content = _Unpickler(file, path).load()
        if isinstance(content, dict):
            return {text(key): value for key, value in content.items()}
        return content


def text(value: Any) -> str:
    """A label or a key, which may be a number, or a string of either Python."""
    if isinstance(value, bytes):
        return value.decode("latin1")
    if isinstance(value, str | int | np.integer):
        return str(value)
    raise TypeError(f"a {type(value).__name__} in place of a name or a number")


class _Dtype:
    """Stands in for numpy's, whose pickled state can pass raw bytes off as object pointers."""

    def __init__(self, code: Any, *_: Any) -> None:
        self.real = np.dtype(text(code))
        if self.real.kind not in "biufSU":
            raise TypeError(f"an array of {self.real}, not of numbers or text")

    def __setstate__(self, state: Any) -> None:
        self.real = self.real.newbyteorder(text(state[1]))  # type: ignore[arg-type]


class _Array(np.ndarray):
    count: Callable[[int], None]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("an array in place of a dict")  # numpy would walk `value`, however deep

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, data = state
        self.count(len(data))
        super().__setstate__((version, shape, _real(dtype), fortran, data))


def _real(dtype: Any) -> np.dtype[Any]:
    if type(dtype) is not _Dtype:
        raise TypeError("an array without a type")
    return dtype.real


def _with_plain_keys(code: bytes, keys: slice) -> Callable[[Any], None]:
    """Hashing a tuple that holds itself twice, sixty deep, would never end."""

    def checked(unpickler: Any) -> None:
        for key in unpickler.stack[keys]:
            text(key)
        _STEPS[code[0]](unpickler)

    return checked


_STEPS = pickle._Unpickler.dispatch
_SETS = pickle.EMPTY_SET + pickle.ADDITEMS + pickle.FROZENSET
_VIEWS = pickle.NEXT_BUFFER + pickle.READONLY_BUFFER  # a view could outlive its array's memory
_REGISTRY = pickle.EXT1 + pickle.EXT2 + pickle.EXT4  # whose cache would bypass `find_class`


class _Unpickler(pickle._Unpickler):
    """Python's own: the one in C allocates gigabytes when ten bytes of a file tell it to."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **{code: step for code, step in _STEPS.items() if code not in _SETS + _VIEWS + _REGISTRY},
        pickle.BYTEARRAY8[0]: _STEPS[pickle.BINBYTES8[0]],  # which allocates only what it reads
        pickle.SETITEM[0]: _with_plain_keys(pickle.SETITEM, slice(-2, -1)),
        pickle.SETITEMS[0]: _with_plain_keys(pickle.SETITEMS, slice(0, None, 2)),
        pickle.DICT[0]: _with_plain_keys(pickle.DICT, slice(0, None, 2)),
    }

    def __init__(self, file: Any, path: Path) -> None:
        super().__init__(file, encoding="bytes")  # latin1 would copy every array twice
        self.path, self.made = path, 0

    def find_class(self, module: str, name: str) -> Any:
        """Only stand-ins, so that no file chooses the arguments of a real constructor."""
        known = {
            "numpy.dtype": lambda *arguments: _Dtype(*arguments),
            "numpy.ndarray": None,
            "numpy.core.multiarray._reconstruct": self._array,
            "numpy.core.multiarray.scalar": self._scalar,
            "numpy.core.numeric._frombuffer": self._from_buffer,
            "_codecs.encode": self._encode,
            "collections.OrderedDict": lambda pairs=(): {text(k): v for k, v in self._few(pairs)},
            "collections.defaultdict": lambda *_: {},
            "builtins.list": None,
            "builtins.bytes": lambda: b"",
        }
        wanted = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if wanted not in known:
            raise FewsightError(
                f"{self.path} asks for {module}.{name}, but a pickle may hold only arrays and "
                "plain containers. Nothing was run. Get the dataset in another form."
            )
        return known[wanted]

    def _count(self, size: int) -> None:
        """A pickle can use one long string for a million arrays."""
        self.made += size
        refuse_expansion(self.path, self.made)

    def _few(self, items: Any) -> Any:
        self._count(64 * len(items))
        return items

    def _array(self, *_: Any) -> _Array:
        array = _Array(0)
        array.count = self._count
        return array

    def _scalar(self, dtype: Any, data: bytes) -> Any:
        self._count(len(data))
        return np.frombuffer(data, _real(dtype), count=1).item()

    def _from_buffer(self, data: bytes, dtype: Any, shape: Any, order: Any) -> np.ndarray:
        if not isinstance(data, bytes):
            raise TypeError("an array without bytes")
        return np.frombuffer(data, _real(dtype)).reshape(shape, order=order)

    def _encode(self, string: str, _: str) -> bytes:
        self._count(len(string))
        return string.encode("latin1")
