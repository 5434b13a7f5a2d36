"""A large fleet of untrusted nodes, under the production cores of the four services that decide."""
