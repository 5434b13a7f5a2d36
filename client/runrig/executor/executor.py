"""`runrig.Executor`."""

import concurrent.futures
import time as clock
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack

from runrig.answers import Load
from runrig.api.connection import Api
from runrig.arguments import PathName, Size, Time, Word, checked, each
from runrig.client import Client
from runrig.errors import Error
from runrig.executor import dask_graphs, notebook
from runrig.executor.call_group import CallGroup
from runrig.executor.calls import CallFuture
from runrig.executor.durable.run import Run
from runrig.executor.launch import Launch
from runrig.executor.lazy_map import Map
from runrig.executor.link import Link, notice
from runrig.executor.pickling.packing import Function
from runrig.executor.pool import Pool
from runrig.executor.session import Session
from runrig.submit.options import OPTIONS, parse
from runrig_shared.job import value_types
from runrig_shared.job.value_types import word
from runrig_shared.units import from_millicpus

P = ParamSpec("P")
T = TypeVar("T")


class Needs(TypedDict, total=False):
    """The arguments of an `Executor` that single calls may change."""

    max_workers: int | None
    cpus: float | None
    memory: Size | None
    time: Time | None
    gpus: int | None
    gpu_memory: Size | None
    require: Mapping[str, Word] | Iterable[str]
    uses: Mapping[str, int] | Iterable[str]
    on: str | Iterable[str]
    not_on: str | Iterable[str]
    exclusive: bool
    retries: int
    name: str | None
    job_class: str | None
    priority: int
    env: Mapping[str, Word | None] | Iterable[str]
    image: str | None


class Executor(concurrent.futures.Executor):
    """Runs functions on the cluster's workers, in place of a `ProcessPoolExecutor`.

    The first five parameters are that class's: `max_workers` is by default as many as the cluster
    gives, and `mp_context` is ignored. `python` is the interpreter to use on the nodes, and
    `client` names the cluster. The rest are the options of `runrig submit`: `time` limits one call,
    and `retries` is how often a call is run again when its worker dies, never when it raises.

    With a `key`, a call that is equal to one of an earlier run with that key gets its result, and
    does not run again. `resume=False` forgets those results.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        cpus: float | None = None,
        memory: Size | None = None,
        time: Time | None = None,
        gpus: int | None = None,
        gpu_memory: Size | None = None,
        require: Mapping[str, Word] | Iterable[str] = (),
        uses: Mapping[str, int] | Iterable[str] = (),
        on: str | Iterable[str] = (),
        not_on: str | Iterable[str] = (),
        exclusive: bool = False,
        retries: int = 2,
        name: str | None = None,
        job_class: str | None = None,
        project: str | None = None,
        priority: int = 0,
        env: Mapping[str, Word | None] | Iterable[str] = (),
        ship: bool = False,
        exclude: str | Iterable[str] = (),
        image: str | None = None,
        inputs: PathName | Iterable[PathName] = (),
        setup: str | None = None,
        setup_time: Time | None = None,
        python: PathName | None = None,
        init_time: Time | None = None,
        key: str | None = None,
        resume: bool = True,
        client: Client | None = None,
    ) -> None:
        initargs = tuple(initargs)
        self._arguments = {
            name: _lasting(each) for name, each in locals().items() if name != "self"
        }
        self._others: dict[str, Executor] = {}  # What `options` has given, by their needs.
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        # Most of the parameters have the names of their options.
        keywords = {name: value for name, value in self._arguments.items() if name in OPTIONS}
        del keywords["key"]  # It names calls, and not a job.
        run = self._arguments["key"] = Run.of(key, resume)  # `options` passes this on as the key.
        keywords |= {
            "worker": True,
            "max_running": checked("max_workers", OPTIONS["max_running"].value_type, max_workers),
            "class_": checked("job_class", value_types.NAME, job_class),
        }
        launch = Launch(
            parse(keywords),
            checked("inputs", each(word), self._arguments["inputs"]) or [],
            checked("python", word, python),
            initializer,
            initargs,
            checked("max_tasks_per_child", value_types.whole(1), max_tasks_per_child),
        )
        with Api(notice, client._session.login if client else None) as api:
            api.me()  # so that no cluster, or a wrong token, is found out here
        self._session = session = Session(Pool(api.login, launch, run))
        when_collected = partial(session.shut_down, wait=False)
        weakref.finalize(self, session.chores.put, when_collected).atexit = False

    @property
    def job(self) -> int | None:
        """The id of the job that runs the calls, or None before the first."""
        pool = self._session.pool
        with pool.lock:
            while pool.latest_job is None and pool.ledger.can_send and not pool.in_own_thread:
                pool.changed.wait()
            return pool.latest_job

    @property
    def _max_workers(self) -> int:
        """How many calls can run at once. Libraries read this, as on the standard executors."""
        pool, spec = self._session.pool, self._session.pool.launch.spec
        if spec.tasks.max_running:
            return spec.tasks.max_running
        with Link(pool.login) as link:
            cpus = link.get(Load, "/load", users=0).capacity.cpus
        return max(1, int(cpus / from_millicpus(spec.resources.millicpus)))

    def options(self, **needs: Unpack[Needs]) -> "Executor":
        """Return an executor for calls with other needs, which shuts down with this one.

        Its calls and this one's can take each other's futures. It has workers of its own.
        """
        if unknown := sorted(needs.keys() - Needs.__optional_keys__):
            known = ", ".join(Needs.__annotations__)
            raise TypeError(f"options() got an unexpected keyword {unknown[0]!r}: it takes {known}")
        given = {name: _lasting(value) for name, value in sorted(needs.items())}
        with self._session.gate:
            if self._session.closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not (other := self._others.get(repr(given))) or other._session.closing:
                other = self._others[repr(given)] = Executor(**self._arguments | given)
        return other

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        """The function, its globals and the arguments are pickled now."""
        session, pool = self._session, self._session.pool
        session.admit(fn)
        name = getattr(fn, "__name__", type(fn).__name__)
        try:
            dask_graphs.check_call(fn, args)
            packed = pool.packer.pack(fn, args, kwargs)
        except Exception as error:
            return CallFuture(pool, pool.note_unsent(error), name)
        future: CallFuture[T] = CallFuture(pool, packed, name)
        assert future.call
        pool.add([future.call])
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Results in order. The input is taken as they are read, `buffersize` chunks ahead."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else clock.monotonic() + timeout
        session = self._session
        session.admit(fn)
        # The caller may change a container as soon as this returns.
        copies = [tuple(e) if type(e) in (list, dict, set, deque) else e for e in iterables]
        source: Iterator[tuple[Any, ...]] = zip(*copies, strict=False)
        if chunked := chunksize > 1:
            source = _chunks(source, chunksize)
        try:
            function = Function(session.pool.packer, fn, chunked)
        except Exception as error:
            return _raising(session.pool.note_unsent(error))
        finite = any(isinstance(e, Sized) for e in iterables)
        mapped = Map(session.pool, function, source, buffersize, finite)
        mapped.start()
        session.maps.add(mapped)
        results = mapped.results(deadline, partial(self._drop, mapped))
        weakref.finalize(results, session.drop, mapped).atexit = False
        return results

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        """Compute a Dask graph. Dask calls this when it is given `scheduler=pool`."""
        return dask_graphs.compute(self._group(), self._max_workers, graph, keys, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ctrl-C while it waits cancels the job."""
        own, *others = self._sessions()
        try:
            for session in others:  # None may go on taking calls while another is waited for.
                session.shut_down(False, cancel_futures)
            own.shut_down(wait, cancel_futures)
            for session in others if wait else ():
                session.shut_down(True)
        except KeyboardInterrupt:
            self._interrupt()
            raise

    def stop(self) -> None:
        """Stop every unfinished call, running or not. The executor goes on taking calls."""
        for session in self._sessions():
            session.stop_calls()

    def terminate_workers(self) -> None:
        """Shut down at once, as Python 3.14's pool does. Workers get SIGTERM, and then SIGKILL."""
        self._interrupt()

    kill_workers = terminate_workers

    def __repr__(self) -> str:
        return self._status().text()

    def _repr_html_(self) -> str:
        return self._status().table()

    def detach(self) -> None:
        """Return once the cluster has every call, and leave them to run. It needs a `key`.

        Unfinished futures then raise. A later run with the key gets their results.
        """
        if self._session.pool.run is None:
            raise RuntimeError("nothing could fetch the results later: give the Executor key=")
        sessions = self._sessions()
        for session in sessions:
            session.send_all()
        for session in sessions:
            session.pool.wait_until_sent()
        for session in sessions:
            session.leave(Error("the executor was detached: make the call again to get its result"))
        if cause := next(filter(None, (each.pool.unsent_because for each in sessions)), None):
            raise Error(f"not every call could be sent, although the others go on: {cause}")

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        if isinstance(exc_val, KeyboardInterrupt):
            self._interrupt()
        else:
            self.shutdown()

    def _interrupt(self) -> None:
        for session in self._sessions():
            session.interrupt()

    def _status(self) -> notebook.PoolStatus:
        own, pools = self._session.pool, [session.pool for session in self._sessions()]
        return notebook.PoolStatus(
            login=own.login,
            name=own.launch.spec.policy.name or "",
            state="shut down" if self._session.closing else "broken" if own.broken else "open",
            cause=own.stop_outcome(),
            jobs=[pool.latest_job for pool in pools if pool.latest_job],
            counts=[pool.counts() for pool in pools],
        )

    def _group(self) -> CallGroup:
        return CallGroup(self.submit, self._session.pool)

    def _sessions(self) -> list[Session]:
        others = list(self._others.values())
        return [self._session, *(session for each in others for session in each._sessions())]

    def _drop(self, mapped: Map) -> None:
        """A method, so that a map that is being read keeps its executor from being collected."""
        self._session.drop(mapped)


def _lasting(value: Any) -> Any:
    """An iterator can be read only once."""
    return list(value) if isinstance(value, Iterator) else value


def _chunks(source: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
    while chunk := list(islice(source, size)):
        yield (chunk,)


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error
