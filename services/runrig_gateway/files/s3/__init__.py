"""Keeps files' contents in an S3-compatible store. Who may read each stays on this disk."""
