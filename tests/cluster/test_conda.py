"""Installing from conda-forge."""

import pytest

from runrig_shared import conda
from runrig_shared.errors import BadInput

# As on a busy machine: the thread that hands over a result is slow to leave Python, and the
# process is slow to exit once its interpreter is gone. A plain exit then ends in SIGSEGV.
SLOW_THREADS = """
import asyncio, ctypes, time

hand_over = asyncio.BaseEventLoop.call_soon_threadsafe

def linger(*arguments, **options):
    handle = hand_over(*arguments, **options)
    time.sleep(0.3)
    return handle

asyncio.BaseEventLoop.call_soon_threadsafe = linger
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.sleep, ctypes.c_void_p(1), None)
"""


def test_it_ends_cleanly_with_an_empty_cache_and_slow_threads(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SLOW_THREADS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "cache"))
    folder = tmp_path / "zones"
    folder.mkdir()
    (folder / "left-by-an-earlier-try").touch()
    conda.install("tzdata", folder)
    assert (folder / "share/zoneinfo/UTC").exists()
    assert not (folder / "left-by-an-earlier-try").exists()
    assert any((tmp_path / "cache").iterdir())

    (folder / "kept").touch()
    conda.install("tzdata", folder)
    assert (folder / "kept").exists()


def test_a_failure_names_its_cause_and_does_not_count_as_installed(tmp_path):
    with pytest.raises(BadInput, match=r"tzdata ==1\.0 could not be installed.*No candidates"):
        conda.install("tzdata ==1.0", tmp_path / "zones")
    assert not conda.is_installed(tmp_path / "zones")
