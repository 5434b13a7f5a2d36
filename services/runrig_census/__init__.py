"""Decides who is there, how fast and how honest: owns the nodes, their records and credit."""
