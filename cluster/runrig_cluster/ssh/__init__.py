"""Adds nodes through the user's own `ssh`, upgrades them, and keeps their tunnels."""
