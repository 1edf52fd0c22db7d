"""Keep some objects' arrays in a scratch file while they are not in use."""

import io
import mmap
import pickle
import tempfile
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from wavelens.runtime.errors import WavelensError

Value = TypeVar("Value")

# A smaller array stays in memory, since its place in the file would be about as large.
_SMALLEST_BYTES, _ALIGNMENT = 512, 64


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Shelf:
    def __init__(self, shared_types: tuple[type, ...]) -> None:
        """Objects of `shared_types` are not copied."""
        self._shared_types = shared_types
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It is closed with the shelf.
        self._file.write(bytes(_ALIGNMENT))
        self._map: mmap.mmap | None = None
        # Those of the last copy, which need not be written again.
        self._arrays: dict[_Place, np.ndarray] = {}

    def stored(self, value: Value) -> Value:
        """Return a deep copy whose arrays are read-only views of the file. Each takes memory only once it is used."""
        places, shared = {id(array): place for place, array in self._arrays.items()}, {}

        def reference(each: object) -> _Place | int | None:
            if isinstance(each, np.ndarray) and each.nbytes >= _SMALLEST_BYTES:
                if id(each) not in places:
                    places[id(each)] = self._write(each)
                return places[id(each)]
            if isinstance(each, self._shared_types):
                shared[id(each)] = each
                return id(each)
            return None

        class Pickler(pickle.Pickler):
            persistent_id = staticmethod(reference)

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(lambda key: shared[key] if isinstance(key, int) else self._array_at(key))

        try:
            Pickler(pickled := io.BytesIO()).dump(value)
            self._file.flush()
        except OSError as error:
            raise WavelensError(
                f"A long capture needs scratch space, and {tempfile.gettempdir()} gave none: {error.strerror}. "
                "Free some, or set TMPDIR to another folder."
            ) from error
        self.release()
        self._map, self._arrays = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), {}
        return cast(Value, Unpickler(io.BytesIO(pickled.getvalue())).load())

    def release(self) -> None:
        """Give back the memory of the arrays that were used. They stay valid."""
        if self._map:
            self._map.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """The file goes once none of its arrays is in use."""
        self._map, self._arrays = None, {}
        # Closing writes out the buffer, which fails again on a full disk.
        with suppress(OSError):
            self._file.close()

    def _write(self, array: np.ndarray) -> _Place:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        place = _Place(self._file.tell(), array.shape, array.dtype)
        self._file.write(np.ascontiguousarray(array).data)
        return place

    def _array_at(self, place: _Place) -> np.ndarray:
        if place not in self._arrays:
            self._arrays[place] = np.ndarray(place.shape, place.dtype, self._map, place.offset)
        return self._arrays[place]
