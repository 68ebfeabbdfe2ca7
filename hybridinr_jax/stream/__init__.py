"""The .hpc container, and the jobs that fill it and empty it. See docs/format.md."""
