"""The programs that users run. Each has a `run()` entry point."""
