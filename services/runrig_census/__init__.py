"""Decides who is there: owns the nodes and their liveness."""
