"""Keep some objects' arrays in a scratch file while they are not in use."""

import io
import mmap
import pickle
import tempfile
import weakref
from typing import Any, NamedTuple

import numpy as np

# A smaller array stays in memory, since its place in the file would be about as large.
_SMALLEST_BYTES, _ALIGNMENT = 512, 64


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Shelf:
    """What is taken has read-only arrays that map the file, so each is read only if used, and written only once."""

    def __init__(self, shared_types: tuple[type, ...]) -> None:
        """Objects of `shared_types` are not copied: the same ones come back."""
        self._shared_types = shared_types
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It is closed with the shelf.
        weakref.finalize(self, self._file.close)
        self._file.write(bytes(_ALIGNMENT))
        self._pickled = b""
        self._shared: dict[int, object] = {}
        self._map: mmap.mmap | None = None
        # The arrays that are out. Holding them keeps their ids unique.
        self._arrays: dict[_Place, np.ndarray] = {}

    def put(self, value: object) -> None:
        places = {id(array): place for place, array in self._arrays.items()}

        def reference(each: object) -> _Place | int | None:
            if isinstance(each, np.ndarray) and each.nbytes >= _SMALLEST_BYTES:
                if id(each) not in places:
                    places[id(each)] = self._write(each)
                return places[id(each)]
            if isinstance(each, self._shared_types):
                self._shared[id(each)] = each
                return id(each)
            return None

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(reference)

        Pickler(pickled := io.BytesIO()).dump(value)
        self._pickled, self._arrays = pickled.getvalue(), {}
        if self._map:
            # A result can be a view of one array, and must not keep all the others' pages in memory.
            self._map.madvise(mmap.MADV_DONTNEED)
            self._map = None

    def take(self) -> Any:
        self._file.flush()
        self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(self._resolve)

        return Unpickler(io.BytesIO(self._pickled)).load()

    def _write(self, array: np.ndarray) -> _Place:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        place = _Place(self._file.tell(), array.shape, array.dtype)
        self._file.write(np.ascontiguousarray(array).data)
        return place

    def _resolve(self, reference: _Place | int) -> object:
        if isinstance(reference, int):
            return self._shared[reference]
        if reference not in self._arrays:
            self._arrays[reference] = np.ndarray(reference.shape, reference.dtype, self._map, reference.offset)
        return self._arrays[reference]
