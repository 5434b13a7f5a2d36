"""Decides who is asking: serves the HTTP API, and owns users, tokens and logs."""
