"""The few ops that cost time. Nothing here imports the rest of the project."""
