"""Starts nodes for waiting work, and stops them again. `provisioner` decides, and `keeper` acts."""
