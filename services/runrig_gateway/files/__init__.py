"""Tasks' inputs, outputs and checkpoints, and apps' files: each stored once, under its SHA-256."""
