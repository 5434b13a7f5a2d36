"""Whose port it is, to an agent that is root but cannot look into its tasks' processes."""

import os
import socket

import pytest

from runrig_agent.execs import ports
from runrig_agent.runner.process.launch import Account
from runrig_shared.errors import Refused


@pytest.mark.root
def test_without_tracing_a_port_is_known_by_its_account(monkeypatch):
    ann, bob = (Account(f"user-{uid}", uid, uid, "/") for uid in (61001, 61002))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.fchown(listener.fileno(), ann.uid, -1)
        end = listener.getsockname()
        for can_trace, account in ((True, ann), (False, bob)):
            monkeypatch.setattr(ports, "_can_trace", lambda can_trace=can_trace: can_trace)
            with pytest.raises(Refused, match="not the task's own"):
                ports._own_listeners("runner", account, end[1])
        assert [each.local for each in ports._own_listeners("runner", ann, end[1])] == [end]
