"""Each module gathers what some pages show, and takes their forms."""
