"""Each program in `programs/` must print the same under `ProcessPoolExecutor` and under Runrig.

A program imports `ProcessPoolExecutor` as usual, and the test replaces that one line.
"""

import ast
import asyncio
import shutil
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest
from jupyter_client.manager import AsyncKernelManager

from tests.support.transports import ON_EMBEDDED

pytestmark = ON_EMBEDDED

PROGRAMS = Path(__file__).with_name("programs")
IMPORT = "from concurrent.futures import ProcessPoolExecutor\n"
# Only a pool that forks can run a notebook's functions, and Python 3.14 does not fork by default.
STANDARD = (
    "import concurrent.futures, functools, multiprocessing; ProcessPoolExecutor = functools.partial"
    "(concurrent.futures.ProcessPoolExecutor, mp_context=multiprocessing.get_context('fork'))\n"
)
RUNRIG = "from runrig import Executor as ProcessPoolExecutor\n"
TIMEOUT = 120


async def as_script(source, folder, env):
    (folder / "program.py").write_text(source)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "program.py", cwd=folder, env=env, stdout=PIPE, stderr=PIPE
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(), TIMEOUT)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, err.decode()
    return out.decode()


async def in_kernel(source, folder, env):
    """Each top-level statement is a cell."""
    lines, statements = source.splitlines(keepends=True), ast.parse(source).body
    ends = [statement.end_lineno for statement in statements]
    cells = ["".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    printed = []

    def keep_stdout(message):
        if message["msg_type"] == "stream" and message["content"]["name"] == "stdout":
            printed.append(message["content"]["text"])

    env = env | {"IPYTHONDIR": str(folder.parent / f"{folder.name}-ipython")}
    manager = AsyncKernelManager(connection_file=f"{folder}.json", transport="ipc")
    await manager.start_kernel(cwd=folder, env=env, stdout=DEVNULL)
    client = manager.client()
    try:
        client.start_channels(stdin=False, hb=False, control=False)
        await client.wait_for_ready(TIMEOUT)
        for cell in cells:
            reply = await client.execute_interactive(
                cell, output_hook=keep_stdout, allow_stdin=False, timeout=TIMEOUT
            )
            assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)
    return "".join(printed)


@pytest.mark.parametrize("run", [as_script, in_kernel])
@pytest.mark.parametrize("name", sorted(path.stem for path in PROGRAMS.glob("*.py")))
async def test_a_program_prints_the_same_with_either_executor(cluster, tmp_path, name, run):
    source = (PROGRAMS / f"{name}.py").read_text()
    assert source.count(IMPORT) == 1
    # Libraries add numbers in another order when they have more threads.
    env = cluster.env | {"OMP_NUM_THREADS": "1"}

    def run_with(executor, folder):
        shutil.copytree(PROGRAMS / "labkit", tmp_path / folder / "labkit")
        return run(source.replace(IMPORT, executor), tmp_path / folder, env)

    runs = (run_with(STANDARD, "a"), run_with(RUNRIG, "b"))
    expected, printed = await asyncio.gather(*runs, return_exceptions=True)
    for outcome in (expected, printed):
        if isinstance(outcome, BaseException):
            raise outcome
    assert expected.strip()
    assert printed == expected
