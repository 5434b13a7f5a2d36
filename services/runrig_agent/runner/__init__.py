"""The runner: a small detached process that is the parent of one allocation's tasks.

It outlives its agent, except on an untrusted node. It imports little, so that it starts fast and
stays small.
"""
