"""Runrig beside its peers, interleaved in one run. docs/performance.md has the method."""
