"""Decides how much, and who is next: owns the cluster's policy and publishes the window."""
