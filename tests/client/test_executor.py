"""Calls from a client to a worker and back, with the test standing where the cluster would."""

import copyreg
import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runrig
from runrig.executor import task_results
from runrig.executor.launch import HOME, Launch
from runrig.executor.pickling import packing
from runrig.executor.pickling.packing import Function, Packer
from runrig.executor.task_results import Answer
from runrig.executor.worker.caller import Caller
from runrig.executor.worker.wire import FORMAT, HEAD
from runrig.submit import options
from runrig_shared import limits
from runrig_shared.files import manifest
from runrig_shared.home import Login

LOGIN = Login("http://127.0.0.1:1", "token")


class Notebook:
    """Cells that run as `__main__`, and a real worker process that is given their calls."""

    def __init__(self, folder, main):
        self.folder, self.names = folder, vars(main)
        self.packer, self.blobs, self.asked, self.worker = Packer(LOGIN), {}, [], None

    def cell(self, source):
        exec(compile(source, "<cell>", "exec", dont_inherit=True), self.names)

    def start(self, initializer=None, *initargs, version=None, calls=None):
        launch = Launch(
            options.parse({"worker": True}),
            (),
            None,
            initializer and self.names[initializer],
            initargs,
            calls,
        )
        launch.prepare(self.packer, print)
        files = {source.digest: source.open().read() for source in launch.files}
        for entry in manifest.decode(files[launch.spec.files.inputs]).entries:
            (path := self.folder / entry.path.decode()).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[entry.digest])
        # With -S it has no site-packages, so neither Runrig nor cloudpickle.
        version = version or launch.spec.execution.command[4]
        python = (sys.executable, "-I", "-S", "-u")
        self.worker = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3>>../printed', "sh", *python, f"{HOME}/boot.py", version],
            cwd=self.folder,
            env={"RUNRIG_NODE": "far"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        return self.worker.stdout.readline() == b'{"ready":true}\n'

    def __call__(self, function, *args, **kwargs):
        assert self.worker or self.start(), self.worker.stderr.read()
        function = eval(function, self.names) if isinstance(function, str) else function
        return self.run(self.packer.pack(function, args, kwargs))

    def run(self, packed):
        assert len(packed.item) <= limits.MAX_ITEM_BYTES
        self.blobs |= {blob.name: blob.unsent.data for blob in packed.blobs}
        self._send(b'{"index":7,"item":"%s"}\n' % packed.item.encode())
        while "bytes" not in (said := json.loads(self.worker.stdout.readline())):
            if "parcel" in said:
                self.asked.append(data := self.blobs[said["parcel"]])
                self._send(b'{"bytes":%d}\n' % len(data) + data)
        outcome = "exit" if "error" in said else "ok"
        stdout = self.worker.stdout.read(said["bytes"])
        answer = Answer(1, 7, outcome, None, "", stdout, b"")
        return task_results.value_of(answer)

    def _send(self, data):
        self.worker.stdin.write(data)
        self.worker.stdin.flush()


@pytest.fixture
def book(tmp_path, monkeypatch):
    # Where tblib is installed, Dask makes every exception need it, and this worker has no packages.
    for kind, reducer in list(copyreg.dispatch_table.items()):
        if reducer.__module__.startswith("tblib"):
            monkeypatch.delitem(copyreg.dispatch_table, kind)
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    notebook = Notebook(tmp_path / "slot", main)
    yield notebook
    if notebook.worker:
        with notebook.worker:
            notebook.worker.kill()


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Writes modules whose names begin with `mine`, where the client can import them."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**sources):
        for name, source in sources.items():
            path = folder / f"{name.replace('_in_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(source)
        sys.path_importer_cache.pop(str(folder), None)
        return folder

    yield write
    for name in [name for name in sys.modules if name.startswith("mine")]:
        del sys.modules[name]


def test_any_change_to_a_function_that_was_sent_before_is_seen(book):
    book.cell("""
SCALE, PAIR = 2, (1, (2,))
def helper(x, by=1, *, more=0): return x * SCALE + by + more + PAIR[1][0]
def outer():
    n = 0
    def f(box=None):
        return helper(1), n, getattr(f, "mark", None), box and box.get(), "late" in CHECK and late
    def count():
        nonlocal n
        n += 1
    return f, count
f, count = outer()
CHECK = ""
class Box:
    def get(self): return 1
""")
    changes = (
        "pass",
        "SCALE = 3",
        "PAIR = (1, [2])",
        "PAIR[1][0] = 5",
        "PAIR = (1, (7,))",
        "count()",
        "f.mark = 'new'",
        "helper.__defaults__ = (10,)",
        "helper.__kwdefaults__['more'] = 100",
        "Box.get = lambda self: 2",
        "helper.__code__ = (lambda x, by, *, more: -1).__code__",
        "def helper(x): return 'another'",
    )
    for change in changes:
        book.cell(change)
        for args in ((), (book.names["Box"](),), ()):
            assert book("f", *args) == book.names["f"](*args), change
    book.cell("CHECK = 'late'")
    with pytest.raises(NameError):
        book("f")
    book.cell("late = 9")
    assert book("f")[-1] == 9


def test_a_global_that_changes_during_pickling_leaves_no_stale_function(book, monkeypatch):
    def meanwhile(*args):
        book.cell("MODE = 2")  # As another thread might.
        return Function(*args)

    book.cell("MODE = 1\ndef f(): return MODE")
    book("int")
    with monkeypatch.context() as patch:
        patch.setattr("runrig.executor.pickling.packing.Function", meanwhile)
        assert book("f") == 2
    book.cell("MODE = 1")
    assert book("f") == 1


def test_globals_are_shared_and_change_only_when_the_client_changes_them(book):
    book.cell("""
import functools, threading
MODEL, SCALE, SEEN, MISSING, LOCK = None, 2, [], object(), threading.Lock()
def load(name):
    global MODEL
    MODEL = name
def helper(x): return x * SCALE
def score(x, default=MISSING):
    with LOCK:
        SEEN.append(x)
    return MODEL, helper(x), len(SEEN), default is MISSING
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
""")
    assert book.start("load", "big" * 50_000)
    assert book("score", 1) == ("big" * 50_000, 2, 1, True)
    book.cell("SCALE = 3")
    assert book("score", 1)[1:] == (3, 2, True)
    book.cell("def helper(x): return -x")
    assert book("lambda: score(5)")[1:] == (-5, 3, True)
    assert book("fib", 80) == 23416728348467685
    assert book("lambda: fib.cache_info().currsize") == 81

    book.cell("MODEL = (x for x in ())")  # as if the client had loaded one for itself
    assert book("score", 1)[0] == "big" * 50_000
    book.cell("def helper(x): return x * SCALE\nSCALE = (x for x in ())")
    with pytest.raises(pickle.PicklingError, match=r"global SCALE: .*generator"):
        book("score", 1)


def test_classes_keep_their_identity_both_ways(book):
    book.cell("""
import collections, dataclasses, enum, functools
KINDS, made = {}, 0
class Colour(enum.Enum):
    RED = 1
Pair = collections.namedtuple("Pair", "a b")
class Shape:
    def __init_subclass__(cls): KINDS[cls.__name__] = cls
@dataclasses.dataclass
class Box(Shape):
    size: int
    colour: Colour = Colour.RED
    def grown(self, by): return TABLE["grow"](self, by)
    def count(self): return made
    @functools.cached_property
    def area(self): return self.size ** 2
def grow(box: Box, by): return KINDS["Box"](box.size + by)
TABLE = {"grow": grow}
class Refusal(Exception):
    def __init__(self, code, who):
        super().__init__(f"{who} said {code}")
        self.code = code
def refuse(): raise Refusal(7, "he")
""")
    box, pair, colour = (book.names[name] for name in ("Box", "Pair", "Colour"))
    method = box.count
    assert book("grow", box(1), by=2) == box(3)
    assert book(box(2).grown, 1).colour is colour.RED
    assert book("lambda p: (type(p), p.a.area, grow)", pair(box(3), 0)) == (
        pair,
        9,
        book.names["grow"],
    )
    assert box.count is method
    with pytest.raises(book.names["Refusal"], match=r"^he said 7$") as raised:
        book("refuse")
    assert raised.value.code == 7
    assert "in refuse" in str(raised.value.__cause__)
    assert "caller.py" not in str(raised.value.__cause__)


def test_registered_subclasses_and_the_types_of_enums_travel(book):
    book.cell("""
import abc, collections, enum, fractions, typing
class Exact(abc.ABC):
    example: float = 0.5
Exact.register(fractions.Fraction)
class Sized(typing.Protocol):
    size: int
class Loud:
    def shout(self): return self.upper()
class Word(Loud, str, enum.Enum):
    YES = "yes"
class Corner(collections.namedtuple("Point", "x y"), enum.Enum):
    TOP = 0, 1
def check(): return issubclass(fractions.Fraction, Exact), issubclass(float, Exact), Sized
""")
    assert book("check") == (True, False, book.names["Sized"])
    assert book("lambda: (Word.YES.shout(), Corner.TOP.y)") == ("YES", 1)


def test_closures_travel_as_they_are_at_each_call(book):
    book.cell("""
import functools, xml.dom.minidom
def counter():
    seen = []
    def count(x):
        seen.append(x)
        return len(seen)
    return seen, count
seen, count = counter()
def counted(function):
    @functools.wraps(function)
    def wrapper(x):
        wrapper.calls += 1
        return function(x)
    wrapper.calls = 0
    return wrapper
@counted
def tag(text): return xml.dom.minidom.parseString(text).firstChild.tagName
""")
    assert [book("count", 0), book("count", 0)] == [1, 1]
    book.cell("seen.append(0)")
    assert book("functools.partial(count, 0)") == 2
    assert book("tag", "<a/>") == "a"
    assert book("lambda n: lambda x: x + n + len(seen)", 10)(5) == 16


def test_a_call_that_fails_leaves_the_worker_working(book):
    book.cell("""
import os, subprocess, sys, threading
def noisy():
    print("one", flush=True)
    os.write(1, b"two\\n")
    subprocess.run("cat; echo three", shell=True)
    return sys.stdin.read()
def throw(error): raise error
def throw_lock(): raise ValueError(threading.Lock())
class Brittle:
    def __reduce__(self): return int, ("brittle",)
def in_a_pool():
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(double, [1, 2])
def double(x): return 2 * x
""")
    assert book("noisy") == ""
    assert book.folder.with_name("printed").read_text() == "one\ntwo\nthree\n"
    for error in (SystemExit(3), KeyboardInterrupt()):
        with pytest.raises(type(error)):
            book("throw", error)
    with pytest.raises(pickle.PicklingError, match=r"result .*lock"):
        book("lambda: threading.Lock()")
    with pytest.raises(pickle.PicklingError, match=r"raised ValueError.*cannot be sent"):
        book("throw_lock")
    with pytest.raises(pickle.UnpicklingError, match=r"the result.*brittle"):
        book("lambda: Brittle()")
    with pytest.raises(ValueError, match="brittle"):
        book(id, book.names["Brittle"]())
    with pytest.raises(TypeError, match="lock"):
        book(id, threading.Lock())
    with pytest.raises(ModuleNotFoundError, match=r"'msgpack' on node far, in Python 3.*setup="):
        book("lambda: __import__('msgpack')")
    assert book("in_a_pool") == [2, 4]


def test_local_modules_work_where_their_files_are_not(book, local):
    assert book.start()
    folder = local(
        mine_in___init__="",
        mine_in_model="STATE = None\ndef load():\n global STATE\n STATE = 5\n"
        "def reader(): return lambda: STATE\n"
        "def late():\n from . import extra\n return extra.fail()",
        mine_in_extra="import os, minemore\ndef fail(): return 1 / minemore.ZERO",
        minemore="ZERO = 0",
        mineinner="VALUE = 'first'",
    )
    book.cell("import mine.model\ndef inner():\n import mineinner\n return mineinner.VALUE")

    def far(function):
        packed = Function(book.packer, eval(function, book.names)).pack(())
        away = folder.rename(folder.with_name("away"))
        try:
            return book.run(packed)
        finally:
            away.rename(folder)

    far("mine.model.load")
    assert far("mine.model.reader()") == 5
    assert far("inner") == "first"
    with pytest.raises(ZeroDivisionError) as raised:
        far("mine.model.late")
    assert "return 1 / minemore.ZERO" in str(raised.value.__cause__)
    book.cell("import importlib, mineinner")
    assert far("inner") == "first"
    local(mineinner="VALUE = 'second'")
    book.cell("importlib.reload(mineinner)")
    assert far("inner") == "second"


@pytest.mark.parametrize("calls", [None, 2])
def test_a_reload_leaves_no_old_code_in_a_worker(book, local, calls):
    edited = "def version(): return {}"
    local(mineedited=edited.format(1), mineuser="from mineedited import version")
    book.cell("""
import importlib, mineedited, mineuser
from mineedited import version
def load():
    global LOADED
    LOADED = version()
def versions(): return print("called") or (version(), mineuser.version(), LOADED)
""")
    assert book.start("load", calls=calls)
    assert book("versions") == (1, 1, 1)
    local(mineedited=edited.format(2))
    book.cell("version = importlib.reload(mineedited).version")
    assert [book("versions") for _ in range(3)] == [(2, 2, 2)] * 3
    assert (book.folder.parent / "printed").read_text() == "called\n" * 4


def test_a_module_whose_file_was_deleted_travels_by_value(book, local):
    folder = local(minegone="K = 3\nclass Thing: pass\ndef make(): return Thing(), K")
    book.cell("import minegone")
    (folder / "minegone.py").unlink()
    for function in ("minegone.make", "lambda: minegone.make()"):
        thing, k = book(function)
        assert (type(thing), k) == (book.names["minegone"].Thing, 3)


def test_what_is_large_or_repeated_travels_once(book):
    book.cell("TABLE = list(range(50_000))\ndef pick(i, a, b): return TABLE[i], len(a), a is b")
    large = bytearray(1 << 20)
    for index in range(3):
        assert book("pick", index, large, b=large) == (index, 1 << 20, True)
    assert len(book.asked) == len(set(book.asked))
    assert sum(len(data) > 1 << 20 for data in book.blobs.values()) == 1
    function = Function(book.packer, book.names["pick"])
    packed = [function.pack((index, "", None)) for index in range(1000)]
    assert len(packed[-1].item) < 120
    assert book.run(packed[-1]) == (999, 0, False)


def test_an_argument_past_the_limit_is_refused(book, monkeypatch):
    function = Function(book.packer, len)
    monkeypatch.setattr(limits, "MAX_OUTPUT", 1 << 20)
    with pytest.raises(pickle.PicklingError, match="limit of 1M"):
        function.pack((bytes(2 << 20),))


def test_a_result_past_the_limit_is_an_error():
    packed = Function(Packer(LOGIN), bytes).pack((2000,))
    caller = Caller(lambda digest: pytest.fail("no blob is needed"), max_bytes=1000)
    caller.importer.generation = 1 << 30  # this process has the sources
    assert "past the limit of 1,000" in caller.answer(packed.item)[0]


def test_another_version_of_python_is_named(book):
    assert not book.start(version="CPython-3.2")
    words = book.worker.stderr.read().decode()
    assert "the client has CPython 3.2" in words
    assert f"node far is CPython 3.{sys.version_info.minor}" in words


def test_a_process_retires_after_its_calls(book):
    assert book.start(calls=2)
    ids = [book("lambda: __import__('os').getpid()") for _ in range(5)]
    assert [ids.count(each) for each in ids] == [2, 2, 2, 2, 1]
    book.worker.stdin.close()
    assert book.worker.wait() == 0


@pytest.fixture(scope="module")
def echo():
    return Function(Packer(LOGIN), dict)


SIZES = st.sampled_from([0, 100, packing.INLINE_ARGUMENTS - 20, packing.INLINE_ARGUMENTS, 70_000])
VALUES = st.one_of(st.integers(), st.text(), st.lists(st.floats(0, 1)), SIZES.map(bytearray))


@given(st.dictionaries(st.text(max_size=3), VALUES, max_size=40))
def test_any_arguments_fit_in_an_item_and_come_out_equal(echo, kwargs):
    packed = echo.pack((), kwargs)
    assert len(packed.item) <= limits.MAX_ITEM_BYTES
    blobs = {blob.name: blob.unsent.data for blob in packed.blobs}
    caller = Caller(blobs.__getitem__, limits.MAX_OUTPUT)
    caller.importer.generation = 1 << 30
    assert caller.call(packed.item) == kwargs


def test_what_only_one_machine_can_share_is_refused(book, tmp_path):
    book.cell(f"""
import ctypes, multiprocessing, numpy
context = multiprocessing.get_context("fork")
LOG, TOTAL = open({str(tmp_path / "log")!r}, "w+"), context.Value("i")
def write(): LOG.write("lost")
def add(): TOTAL.value += 1
MAPPED = numpy.memmap({str(tmp_path / "mapped")!r}, mode="w+", shape=2)
def fill(): MAPPED[0] = MAPPED[1]
SHARED = numpy.frombuffer(context.RawArray("d", 2))
OWN = numpy.frombuffer((ctypes.c_double * 2)())
""")
    with book.names["LOG"], pytest.raises(pickle.PicklingError, match=r"LOG: .*open for writing"):
        book("write")
    with pytest.raises(pickle.PicklingError, match=r"TOTAL: .*other machines"):
        book("add")
    for shared in (book.names["context"].Queue(), book.names["context"].Pipe()):
        with pytest.raises(pickle.PicklingError, match="other machines"):
            book(id, shared)
    book("lambda path: __import__('sys').path.extend(path)", sys.path)  # The worker needs NumPy.
    with pytest.raises(ValueError, match="read-only"):
        book("fill")
    assert book("lambda: (SHARED.flags.writeable, OWN.flags.writeable)") == (False, True)


def test_a_manager_that_a_node_cannot_reach_is_explained(book):
    with multiprocessing.get_context("spawn").Manager() as manager:
        packed = Function(book.packer, len).pack((manager.list(),))
    assert book.start()
    with pytest.raises(
        ConnectionError, match=r"node far cannot reach this multiprocessing.Manager"
    ):
        book.run(packed)


def test_a_file_that_would_vanish_with_the_slot_fails_its_call(book):
    book.cell("""
import os, pathlib
def save(name): pathlib.Path(name).write_text("result")
def use_and_remove():
    save("scratch")
    os.remove("scratch")
""")
    assert book.start("save", "model.bin")
    with pytest.raises(OSError, match=r"wrote out.csv on node far, which does not share"):
        book("save", "out.csv")
    assert book("use_and_remove") is None
    with pytest.raises(FileNotFoundError, match=r"node far do not run in the client's folder"):
        book("open", "data.csv")


def test_an_answer_that_was_cut_is_no_result():
    data = pickle.dumps(list(range(9)))
    cut = Answer(1, 7, "ok", 0, "", HEAD.pack(FORMAT, len(data) + 1) + data, b"")
    with pytest.raises(runrig.WorkerFailed):
        task_results.value_of(cut)
    with pytest.raises(runrig.WorkerFailed, match=r"was lost: the disk is full"):
        task_results.value_of(cut._replace(outcome="output-lost", detail="the disk is full"))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is from Python 3.12")
def test_type_parameters_and_aliases_travel(book):
    book.cell("""
import dataclasses
type Number = int | float
@dataclasses.dataclass
class Box[T: Number]:
    items: list[T]
    def first[U](self, default: U) -> T | U: return (self.items[:1] or [default])[0]
def wrap[*Ts](*values: *Ts) -> Box[Number]: return Box[int](list(values)), Box([]).first(0)
""")
    assert book("wrap", 1, 2) == (book.names["Box"]([1, 2]), 0)
