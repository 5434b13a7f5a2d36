"""Arrays among a call's arguments, from the client's pickler to a worker's unpickler."""

import contextvars
import pickle

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

from runrig.executor.pickling import arrays
from runrig.executor.pickling.packing import Function, Packer
from runrig.executor.worker import answers, memory
from runrig.executor.worker.caller import Caller
from runrig_shared import limits
from runrig_shared.home import Login

PACKER = Packer(Login("http://127.0.0.1", ""))
LAYOUTS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[..., ::2].T,
    lambda a: numpy.broadcast_to(a, (2, *a.shape)),
]


def there(value, series=None):
    """Return the value as a worker gets it, and the blobs that it came in."""
    context = contextvars.copy_context()
    context.run(arrays.current_series.set, series)
    packed = context.run(Function(PACKER, dict).pack, (), {"value": value})
    blobs = {blob.name: blob.unsent.data for blob in packed.blobs}
    caller = Caller(blobs.__getitem__, 0)
    caller.importer.generation = 1 << 30  # It must not take over the imports of this process.
    return caller.call(packed.item)["value"], blobs


@settings(max_examples=25)
@given(
    strategies.arrays(
        strategies.scalar_dtypes() | strategies.array_dtypes() | st.just(numpy.dtype("U3")),
        strategies.array_shapes(),
    ),
    st.sampled_from(LAYOUTS),
    st.booleans(),
)
def test_any_array_comes_out_of_its_blob_equal(small, layout, in_series):
    array = layout(numpy.repeat(small, 1 + 2 * arrays.LARGE // max(small.nbytes, 1), axis=0))
    (first, (second,)), blobs = there([array, (array,)], arrays.Series(0) if in_series else None)
    assert first is second
    assert (first.dtype, first.shape, first.flags.fnc) == (
        array.dtype,
        array.shape,
        array.flags.fnc,
    )
    assert first.tobytes() == array.tobytes()
    assert first.flags.writeable != in_series
    assert array.nbytes in map(len, blobs.values())


@settings(max_examples=15)
@given(
    st.sampled_from(["u1", "f8", "c16", "i2,f8"]),
    st.sampled_from([10, answers.LARGE_BUFFER, memory.HUGE]),
    st.sampled_from(LAYOUTS),
    st.booleans(),
)
def test_arrays_go_there_and_back_as_separate_and_aligned_copies(dtype, size, layout, writeable):
    count = size // numpy.dtype(dtype).itemsize // 3 + 1
    array = layout(numpy.arange(3 * count).astype(dtype).reshape(3, count)).copy("A")
    array.flags.writeable = writeable
    packed = Function(PACKER, list).pack(([b"odd", array, bytes(size), array.copy()],))
    blobs = {blob.name: blob.unsent.data for blob in packed.blobs}
    caller = Caller(lambda name: bytes(blobs[name]), 1 << 30)
    caller.importer.generation = 1 << 30
    answer = b"".join(caller.answer(packed.item)[1])
    for held in (answer, memory.copy_of(answer)):
        _, first, zeros, second = answers.load(held, None)
        assert (first.flags.writeable, first.flags.fnc) == (writeable, array.flags.fnc)
        assert numpy.array_equal(second, array)
        second[:] = second[0, 0]
        assert numpy.array_equal(first, array)
        assert first.flags.aligned
        assert zeros == bytes(size)
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        answers.load(answer[:-1], None)


def test_arrays_of_objects_and_subclasses_are_left_to_numpy():
    words = numpy.array(["a" * 20] * arrays.LARGE, dtype=object)[: arrays.LARGE // 8]
    masked = numpy.ma.masked_less(numpy.arange(arrays.LARGE // 8), 5)
    (words_there, masked_there), _ = there([words, masked], arrays.Series(0))
    assert words_there.tolist() == words.tolist()
    assert masked_there.count() == masked.count()


def test_a_small_array_gets_a_blob_once_it_recurs_and_blobs_are_bounded(monkeypatch):
    series, rows = arrays.Series(None), [numpy.full(200, n) for n in range(2000)]
    assert [bytes(1600) in there(rows[0], series)[1].values() for _ in range(2)] == [False, True]
    rows[0][0] = 7
    assert there(rows[0], series)[0][0] == 7
    assert [len(there(rows, series)[1]) for _ in range(2)][1] <= arrays.MAX_REPEATED + 1
    monkeypatch.setattr(arrays, "LARGE", 1)
    copies, blobs = there(rows)
    assert numpy.array_equal(copies, rows)
    assert len(blobs) < limits.MAX_BLOBS // 2
