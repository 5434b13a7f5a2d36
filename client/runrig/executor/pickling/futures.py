"""Pickles a future among a call's arguments as a reference, for the worker to fill in."""

import pickle
from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import Any, NoReturn, TypeVar

from runrig.executor.pickling.arrays import Arrays
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.snapshot import Pickler
from runrig.executor.worker.pickling import look_up
from runrig.executor.worker.wire import PARENT, Key
from runrig_shared import limits
from runrig_shared.home import Login

T = TypeVar("T")

Address = tuple[int, int]  # A job, and a task of it.


class Parent(Future[T], ABC):
    """A future whose value the cluster stores, and can give to other calls."""

    login: Login
    origins: dict[Key, Any]  # The client's classes and globals that its value may refer to.
    address: Address | None = None  # It is set once a job has the call.
    key = b""  # Its call's, by which later runs know it.
    passed_on = False  # It is an argument of another call.

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError("a future can be sent only among a call's arguments")

    @abstractmethod
    def pass_on(self) -> None:
        """From now on, its call must keep its address."""

    @abstractmethod
    def failure(self) -> BaseException | None:
        """Return what its children are to raise, if it is known to have failed."""

    @abstractmethod
    def wait_for_address(self, timeout: float) -> None:
        """Wait until a job has its call, or until it is done."""


class ArgumentPickler(Pickler):
    def __init__(self, file: Any, modules: LocalModules, login: Login, arrays: Arrays) -> None:
        super().__init__(file, modules)
        self.parents: list[Parent[Any]] = []
        self._login, self._arrays = login, arrays

    def reducer_override(self, obj: Any) -> Any:
        if not issubclass(type(obj), Future):
            return self._arrays.reduce(obj) or super().reducer_override(obj)
        if not isinstance(obj, Parent):
            raise pickle.PicklingError(f"{obj!r} is not a runrig.Executor's: pass its result()")
        if obj.login != self._login:
            whose = "another login to" if obj.login.url == self._login.url else "the cluster at"
            raise pickle.PicklingError(
                f"it has a future of {whose} {obj.login.url}: pass its result()"
            )
        if len(self.parents) == limits.MAX_PARENTS:
            raise pickle.PicklingError(f"a call takes at most {limits.MAX_PARENTS:,} futures")
        self.parents.append(obj)  # The memo keeps any from coming twice.
        return look_up, (PARENT, len(self.parents) - 1)
