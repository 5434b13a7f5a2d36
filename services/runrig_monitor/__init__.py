"""Decides whether a job is as fast as predicted: owns its iterations, violations and moves."""
