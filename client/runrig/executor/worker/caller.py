"""Unpickles a call from its item, makes the call, and pickles what it returned or raised."""

import contextlib
import io
import os
import pickle
import platform
import sys
import traceback
import zlib
from binascii import a2b_base64
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from . import answers
from .buffers import COPIED, KEPT, Buffers
from .definitions import Definitions, ResultPickler
from .importer import Importer
from .memory import Bytes, Collector, as_file
from .pickling import Unpickler
from .wire import AHEAD, BLOB, PARENT, PLAIN, PROTOCOL, STORED_VALUE, VALUE, Context, Piece

CACHE_BYTES = 16 << 20  # The cache counts toward the job's memory, and the node has a larger one.

_ADVICE = (
    "let Executor(ship=True) install it, install it with Executor(setup=...), or choose a Python "
    "that has it with Executor(python=...)"
)
_NO_FOLDER = (
    "The workers on node {} do not run in the client's folder. To read a file of the client's, "
    "send it with Executor(inputs=...) or in a shipped project, and open it by a relative path."
)


class Caller:
    def __init__(self, fetch: Callable[[str], Bytes], max_bytes: int) -> None:
        self._fetch, self._max_bytes = fetch, max_bytes
        self._blobs: dict[str, Bytes] = {}
        self._cached_bytes = 0
        self.definitions, self.importer = Definitions(self._read), Importer()
        self._buffers = Buffers(self._read)
        self.checks: list[Callable[[], None]] = []  # They run after each call, and may fail it.
        self.advice: Callable[[str], str] = lambda module: _ADVICE  # For a module that is missing.
        self.lacks_folder = False  # The client's folder is not here, or only a copy of it.
        self._context = ""  # The first word of the latest item. The next fields come from it.
        self._chunked = False
        self._pickled: Bytes = b""
        self._function: Callable[..., Any] | None = None

    def answer(self, item: str) -> tuple[str | None, list[Bytes]]:
        """Return a one-line error or None, and the answer, with the result or the exception."""
        try:
            value = self.call(item)
            for check in self.checks:
                check()
        except BaseException as error:
            for check in self.checks:
                with contextlib.suppress(Exception):  # The call's own error says more.
                    check()
            return self._failure(self.explain(error))
        try:
            return None, self._result(value)
        except BaseException as error:
            refusal = pickle.PicklingError(f"cannot send the result back: {_one_line(error)}")
            refusal.__cause__ = error
            return self._failure(refusal)

    def call(self, item: str) -> Any:
        word, _name, *words = item.split(" ")
        if word != self._context:
            self._switch_context(word)
        function = self._function or self._load_function()
        parents = [each for each in words if each[0] in (VALUE, STORED_VALUE)]
        pieces = [
            self._decode(each) for each in words if each[0] not in (AHEAD, VALUE, STORED_VALUE)
        ]
        unpickler = Unpickler(as_file(*pieces), partial(self._look_up, parents))
        args, kwargs = unpickler.load(), {}
        if type(args) is list:  # It has a count and the keywords. A pickle of each value follows.
            count, *keywords = args
            args = [unpickler.load() for _ in range(count)]
            kwargs = {keyword: unpickler.load() for keyword in keywords}
        del pieces, unpickler  # The call may need their memory.
        self._buffers.drop_unwanted()
        if self._chunked:
            return [function(*each) for each in args[0]]
        return function(*args, **kwargs)

    def explain(self, error: BaseException) -> BaseException:
        """Reword an error that comes of running on another machine than the client's."""
        if isinstance(error, NameError) and error.name in self.definitions.left_out:
            why = self.definitions.left_out[error.name]
            return pickle.PicklingError(
                f"cannot send the global {error.name}: {why}. Set it in an initializer"
            ).with_traceback(error.__traceback__)
        if isinstance(error, ModuleNotFoundError) and error.name:
            error.msg = (
                f"{error.msg} on node {os.environ.get('RUNRIG_NODE')}, in Python "
                f"{platform.python_version()} at {sys.executable}: {self.advice(error.name)}"
            )
            error.args = (error.msg,)
        if isinstance(error, FileNotFoundError) and self.lacks_folder:
            error.add_note(_NO_FOLDER.format(os.environ.get("RUNRIG_NODE")))
        return error

    def take_modules(self, item: str) -> Context:
        """Give the importer an item's modules, unless it has later ones."""
        context = Context(*pickle.loads(self._decode(item.partition(" ")[0])))
        if context.generation > self.importer.generation:
            modules = pickle.loads(zlib.decompress(self._read(context.modules)))
            self.importer.update(context.generation, modules)
        return context

    def _switch_context(self, word: str) -> None:
        self._context, self._function = "", None
        context = self.take_modules(word)
        self.definitions.apply(context.definitions, context.inherited)
        self._pickled, self._chunked = self._read(context.function), context.chunked
        self._context = word

    def _load_function(self) -> Any:
        """A function that carries state is loaded afresh for every call, as in a local pool."""
        function = Unpickler(as_file(self._pickled), self.definitions.look_up).load()
        if type(function) is FunctionType and not (
            function.__closure__ or function.__defaults__ or function.__kwdefaults__
        ):
            self._function = function
        return function

    def _look_up(self, parents: list[str], kind: str, name: Any) -> Any:
        if kind in (COPIED, KEPT):
            return self._buffers.look_up(kind, name)
        if kind != PARENT:
            return self.definitions.look_up(kind, name)
        mark, rest = parents[name][0], parents[name][1:]
        answer = a2b_base64(rest) if mark == VALUE else self._read(rest)
        return answers.load(answer, self.definitions.look_up_inherited)

    def _decode(self, word: str) -> Bytes:
        return self._read(word[1:]) if word[0] == BLOB else a2b_base64(word)

    def _read(self, piece: Piece) -> Bytes:
        """What it keeps is read-only, so that whoever is to change it makes a copy."""
        if isinstance(piece, bytes):
            return piece
        if (data := self._blobs.pop(piece, None)) is None:
            if len(data := self._fetch(piece)) > CACHE_BYTES:
                return data
            data = data.toreadonly() if isinstance(data, memoryview) else data
            self._cached_bytes += len(data)
        self._blobs[piece] = data
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._blobs.pop(next(iter(self._blobs))))
        return data

    def _result(self, value: Any) -> list[Bytes]:
        pickled, buffers = Collector(), list[memoryview]()

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if is_large := len(view := buffer.raw()) >= answers.LARGE_BUFFER:
                buffers.append(view)
            return not is_large

        if type(value) in PLAIN:
            pickled.append(pickle.dumps(value, PROTOCOL))
        else:
            ResultPickler(pickled, self.definitions, in_band).dump(value)
        self._check_size(sum(map(len, pickled + buffers)))
        return answers.parts_of(pickled, buffers)

    def _dumps(self, error: BaseException) -> bytes:
        ResultPickler(file := io.BytesIO(), self.definitions).dump(error)
        self._check_size(file.tell())
        return file.getvalue()

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise ValueError(f"its {size:,} bytes are past the limit of {self._max_bytes:,}")

    def _failure(self, error: BaseException) -> tuple[str, list[Bytes]]:
        line, text = _one_line(error), format_traceback(error)
        try:
            data = self._dumps(error)
        except BaseException as cause:
            words = f"the call raised {line}, which cannot be sent back: {_one_line(cause)}"
            data = self._dumps(pickle.PicklingError(words))
        return line, answers.parts_of([pickle.dumps((line, text[-(1 << 20) :], data), PROTOCOL)])


def format_traceback(error: BaseException) -> str:
    """Format the traceback, from the first frame that is not the worker's own."""
    frames, here = error.__traceback__, os.path.dirname(__file__)
    while frames and os.path.dirname(frames.tb_frame.f_code.co_filename) == here:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _one_line(error: BaseException) -> str:
    try:
        words = str(error)[:500].encode(errors="backslashreplace").decode()
    except Exception:
        words = ""
    return f"{type(error).__name__}: {words}" if words else type(error).__name__
