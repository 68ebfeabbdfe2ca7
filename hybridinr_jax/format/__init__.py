"""The container: its records, its index and their checksums."""
