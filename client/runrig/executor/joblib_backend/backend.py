"""The class that joblib calls."""

import math
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from joblib.parallel import FallbackToBackend, ParallelBackendBase, SequentialBackend

from runrig.errors import BadInput
from runrig.executor.executor import Executor
from runrig.executor.joblib_backend import pools
from runrig.executor.joblib_backend.dispatcher import Callback, Dispatcher
from runrig.executor.pickling.arrays import Series

# From a batch's submission to its result, of which it runs for about a third. A call costs the
# cluster some 20 ms, and joblib itself splits the last batches, so few workers end up idle.
BATCH_SECONDS = 3.0
GROWTH = 4  # A batch has at most this many times the tasks of the one that it is sized by.


class RunrigBackend(ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(
        self, choice: pools.Choice, nesting_level: int | None, parallel: Any = None
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._choice, self.parallel = choice, parallel
        self._n_jobs, self._batch_size, self._is_durable = 1, 1, False
        self._read_only_above: int | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or n_jobs > 0:
            return n_jobs or 1
        # With 1, joblib would run the tasks in this process, which may lack what they need.
        return max(2, _count(n_jobs, self._executor()._max_workers))

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        if parallel is not self.parallel:
            # All calls in a `parallel_config` block share its back end, and they may overlap.
            # `require` is joblib's own keyword here.
            options = {name: given[name] for name in given.keys() & pools.KEYWORDS - {"require"}}
            own = RunrigBackend(self._choice.updated(options), self.nesting_level, parallel)
            own.inner_max_num_threads = self.inner_max_num_threads
            raise FallbackToBackend(own)
        if n_jobs == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        self._n_jobs = n_jobs
        # joblib's own pool maps arrays above this size from a file, which is read-only by default.
        self._read_only_above = given.get("max_nbytes") if given.get("mmap_mode") == "r" else None
        return self.effective_n_jobs(n_jobs)

    def start_call(self) -> None:
        executor, most = self._executor(), None
        if self._n_jobs != -1:
            width = executor._max_workers
            wanted = _count(self._n_jobs, width)
            most = wanted if wanted < width else None
        # By default, a node would get a worker's next batch only once the last had ended.
        if str(self.parallel.pre_dispatch).replace(" ", "") == "2*n_jobs":
            self.parallel.pre_dispatch = "3 * n_jobs"
        self._batch_size, self._is_durable = 1, executor._session.pool.run is not None
        self._dispatcher = Dispatcher(
            executor._group(), most, Series(self._read_only_above), self._is_durable
        )

    def stop_call(self) -> None:
        self._dispatcher.close()

    def submit(self, func: Any, callback: Callback) -> None:
        self._dispatcher.add(func, callback)

    def retrieve_result_callback(self, out: Future[list[Any]]) -> list[Any]:
        return out.result()

    def batch_completed(self, batch_size: int, duration: float) -> None:
        """The duration includes moving the data, so batches of large items stay small."""
        # joblib applies its timeout to a whole batch.
        seconds = min(BATCH_SECONDS, (self.parallel.timeout or math.inf) / 4)
        growth = min(seconds / max(duration, 1e-3), GROWTH)
        self._batch_size = max(1, int(batch_size * growth))

    def compute_batch_size(self) -> int:
        """With a key, each task is a call, since a later run would not group them alike."""
        return 1 if self._is_durable else self._batch_size

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._dispatcher.abort()

    def _executor(self) -> Executor:
        """A node sets OMP_NUM_THREADS to a worker's CPUs, which joblib's limit overrides."""
        pool, options = self._choice
        if not (threads := self.inner_max_num_threads):
            return self._choice.executor()
        if pool:
            raise BadInput("inner_max_num_threads cannot go with a pool: give its Executor cpus=")
        env, limits = options.get("env") or {}, dict.fromkeys(self.MAX_NUM_THREADS_VARS, threads)
        if isinstance(env, Mapping):
            return self._choice.updated({"env": {**env, **limits}}).executor()
        settings = [env] if isinstance(env, str) else list(env)
        settings += [f"{name}={value}" for name, value in limits.items()]
        return self._choice.updated({"env": settings}).executor()


def _count(n_jobs: int, width: int) -> int:
    """-1 means all of the pool's workers, and -2 all but one."""
    return n_jobs if n_jobs > 0 else max(1, width + 1 + n_jobs)
