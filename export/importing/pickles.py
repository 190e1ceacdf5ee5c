"""Reads a PyTorch checkpoint as inert data.

A pickle is a program: it names functions and calls them. Here no name is ever imported. Each one
on the allow-list becomes a `Pickled` class that only records what was done to it, and any other
name refuses the file.
"""

import math
import pickle
import re
import struct
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import torch

from edge.errors import InputError

MAX_PICKLE_BYTES = 64 << 20
MAX_UNPACKED_BYTES = 8 << 30
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

STORAGE_TYPES = {
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}
_ALLOWED = re.compile(
    r"""
      (yolov5\.)? (models|utils) (\.\w+)* \.[A-Z]\w*
    | ultralytics \. (yolo\.)? (nn|utils) (\.\w+)* \.(v\d+)?[A-Z]\w*
    | torch \. (nn|optim) (\.\w+)* \._?[A-Z]\w*
    | torch \. (\w+Storage|Size|device|b?float\d+|_utils\._rebuild_(tensor|parameter)\w*)
    | numpy \. (dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))
    | pathlib (\._local)? \. \w*Path
    | (builtins|__builtin__) \. (set|frozenset|dict|list|bytes|object|slice|getattr)
    | copy_?reg\._reconstructor | dill\._dill\._load_type
    | collections\.defaultdict | argparse\.Namespace | _codecs\.encode | datetime\.datetime
    """,
    re.VERBOSE,
)


class Pickled:
    """Stands for an object: what would have been called, its arguments, and its attributes."""

    origin = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __call__(self, *args: Any) -> "Pickled":
        """dill, which Ultralytics used to save with, looks up `set` and then calls the result."""
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Only an optimiser's state is filled like this, and it is not needed."""

    @property
    def kind(self) -> str:
        return self.origin.rpartition(".")[2]

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}

    @property
    def children(self) -> dict[str, Any]:
        return self.attributes.get("_modules", {})

    def tensor(self) -> torch.Tensor:
        """The tensor that this stands for, with floats as float32."""
        if isinstance(self.args[0], Pickled):  # a parameter wraps a tensor
            return self.args[0].tensor()
        storage, offset, shape, strides = self.args[:4]
        values = storage.read()
        if math.prod(shape) > len(values):
            raise ValueError("a tensor is larger than its storage")
        view = values.as_strided(shape, strides, offset)
        dtype = torch.float32 if view.is_floating_point() else view.dtype
        return view.to(dtype, copy=True, memory_format=torch.contiguous_format)


class _Storage(NamedTuple):
    """Read on demand, so that an optimiser's state costs nothing."""

    dtype: torch.dtype
    key: str
    fetch: Callable[[str], bytes]

    def read(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.fetch(self.key) or bytes(8)), dtype=self.dtype)


class _Reader(pickle._Unpickler):
    """Built on the pure Python unpickler: one wrong byte can make the C one fill gigabytes."""

    def __init__(self, stream: IO[bytes], fetch: Callable[[str], bytes]) -> None:
        super().__init__(stream)
        self._fetch = fetch
        self.item_sizes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        if origin == "collections.OrderedDict":
            return OrderedDict
        if not _ALLOWED.fullmatch(origin):
            raise InputError(
                f"it refers to {origin[:200]!r}, which is no part of a YOLO checkpoint. Nothing "
                "in it was run. If you trust the file, export it to ONNX with the code that "
                "trained it, and give edgewatch the .onnx file."
            )
        return type("Pickled", (Pickled,), {"origin": origin})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the legacy format sends a class along with its source text
            return saved[1]
        dtype = STORAGE_TYPES[saved[1].origin]
        self.item_sizes[saved[2]] = dtype.itemsize
        return _Storage(dtype, saved[2], self._fetch)


# What a damaged or hostile file can make the unpickler, or code that walks its result, raise.
DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, struct.error, EOFError, MemoryError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError),
    *(OSError, TypeError, ValueError),
)


def read_pickle(stream: IO[bytes]) -> Any:
    """What `torch.save` wrote. The stream must stay open while tensors are taken from it."""
    is_zip = stream.read(4) == b"PK\x03\x04"
    stream.seek(0)
    return _read_zip(zipfile.ZipFile(stream)) if is_zip else _read_legacy(stream)


def _read_zip(archive: zipfile.ZipFile) -> Any:
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise InputError("it is TorchScript, which is code. Give the training checkpoint or ONNX.")
    if "data.pkl" not in entries:
        raise InputError("it is a zip archive, not a checkpoint. Unpack it, and give the .pt file.")
    unpacked = sum(entry.file_size for entry in entries.values())
    if entries["data.pkl"].file_size > MAX_PICKLE_BYTES or unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it is over the limit of {MAX_UNPACKED_BYTES >> 30} GB unpacked, or of "
            f"{MAX_PICKLE_BYTES >> 20} MB without its weights"
        )
    with archive.open(entries["data.pkl"]) as stream:
        return _Reader(stream, lambda key: archive.read(entries[f"data/{key}"])).load()


def _read_legacy(stream: IO[bytes]) -> Any:
    """The format before PyTorch 1.6: five pickles, then each storage after its length."""
    places: dict[str, tuple[int, int]] = {}

    def fetch(key: str) -> bytes:
        stream.seek(places[key][0])
        return stream.read(places[key][1])

    if _Reader(stream, fetch).load() != LEGACY_MAGIC:
        raise InputError("it is a pickle, but not a PyTorch checkpoint")
    readers = [_Reader(stream, fetch) for _ in range(4)]
    _version, _system, saved, keys = (reader.load() for reader in readers)
    for key in keys:
        size = struct.unpack("<Q", stream.read(8))[0] * readers[2].item_sizes[key]
        places[key] = stream.tell(), size
        stream.seek(size, 1)
    return saved
