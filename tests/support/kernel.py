"""A real IPython kernel, driven as a notebook drives it."""

import contextlib
from subprocess import DEVNULL

from jupyter_client.manager import KernelManager

from tests.support.waiting import TIMEOUT


class Kernel:
    def __init__(self, manager, client):
        self.interrupt, self._client = manager.interrupt_kernel, client

    def run(self, cell, on_print=lambda text: None):
        """Return what the cell printed, its value by media type, and the name of its error."""
        printed, value = [], {}

        def take(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_print("".join(printed))
            elif message["msg_type"] == "execute_result":
                value.update(message["content"]["data"])

        reply = self._client.execute_interactive(
            cell, output_hook=take, allow_stdin=False, stop_on_error=False, timeout=TIMEOUT
        )
        return "".join(printed), value, reply["content"].get("ename")

    def value(self, cell, kind="text/plain"):
        printed, value, error = self.run(cell)
        assert not error, printed
        return value.get(kind)


@contextlib.contextmanager
def started(folder, env):
    manager = KernelManager(connection_file=f"{folder}.json", transport="ipc")
    env = env | {"IPYTHONDIR": f"{folder}-ipython"}
    manager.start_kernel(cwd=folder, env=env, stdout=DEVNULL)
    client = manager.client()
    try:
        client.start_channels(stdin=False, hb=False, control=False)
        client.wait_for_ready(TIMEOUT)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
