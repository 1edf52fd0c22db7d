"""Other processes to read with: on this machine, or on a Dask cluster."""

import gc
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import contextmanager
from typing import TypeVar

from wavelens.readers.common.input_file import InputFile
from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError

# Starting workers takes about as long as reading this much without them.
PARALLEL_FROM_BYTES = 48 * settings.MIB
# Each costs up to 100 MB.
MOST_WORKERS_FOR_A_FILE = 4
_CONNECT_S, _FIRST_WORKER_S = 10, 60
_CHECK_EVERY_S = 0.2

Result = TypeVar("Result")


def workers_for(file: InputFile) -> int:
    """How many processes should share the file. One means that this process reads it."""
    is_shared = file.may_start_workers and file.likely_unpacked_size >= PARALLEL_FROM_BYTES
    return min(MOST_WORKERS_FOR_A_FILE, settings.usable_cores()) if is_shared else 1


@contextmanager
def local_workers(count: int) -> Iterator[Executor]:
    # Unlike multiprocessing, loky does not run the user's main script again in each worker.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count,
        # This ends workers whose parent was killed.
        timeout=10,
        initializer=_prepare_worker,
        env={"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise WavelensError("A reading process died, probably for lack of memory.") from error
    except BaseException:
        # Or a cancelled call would wait for whole files to be read.
        pool.shutdown(kill_workers=True)
        raise
    finally:
        pool.shutdown()


def _prepare_worker() -> None:
    # Decoding makes lists by the million, and no cycles.
    gc.set_threshold(200_000)
    # Ctrl-C reaches the whole process group. The parent ends its workers, which would each print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def cluster_workers(address: str) -> Iterator[Executor]:
    """Dask runs the tasks of a worker that dies again on another."""
    try:
        import distributed
    except ImportError:
        raise UsageError("A scheduler needs Dask: pip install distributed, or wavelens's extra of that name.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise WavelensError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except TimeoutError:
            raise WavelensError(
                f"The scheduler at {address} has no workers. Start some: dask worker {address}"
            ) from None
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise WavelensError(
                "Every worker that tried one of the files died, probably for lack of memory."
            ) from error


def run_all(
    workers: Executor, calls: Sequence[Callable[[], Result]], context: Context, on_done: Callable[[int], None]
) -> list[Result]:
    """The results in order. `on_done` hears how many are ready."""
    futures = [workers.submit(call) for call in calls]
    pending = set(futures)
    while pending:
        done, pending = wait(pending, _CHECK_EVERY_S, FIRST_COMPLETED)
        context.check()
        for future in done:
            if future.cancelled():
                raise WavelensError("The scheduler dropped the work, or went away. Try again.")
            future.result()
        on_done(len(futures) - len(pending))
    return [future.result() for future in futures]
