"""The first file that a node runs. Any Python must be able to parse it, so as to refuse."""

import os
import platform
import sys

if __name__ == "__main__":
    found = platform.python_implementation() + "-" + ".".join(platform.python_version_tuple()[:2])
    if found != sys.argv[1]:
        words = [
            "the client has " + sys.argv[1].replace("-", " ") + ", but",
            sys.executable + " on node " + os.environ.get("RUNRIG_NODE", "?"),
            "is " + found.replace("-", " ") + ". Functions travel as bytecode, so they must match:",
        ]
        words += sys.argv[2:]  # It says what to do.
        sys.exit(" ".join(words))
    home = os.path.dirname(os.path.abspath(__file__))
    if home not in sys.path:
        sys.path.insert(0, home)
    __import__("_runrig_worker.main_loop").main_loop.main(home)
