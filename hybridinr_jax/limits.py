"""Limits of the format that the container checks too. Importing this module loads nothing heavy."""

MAX_TILE_POINTS = 1 << 20
MAX_DEPTH = 32
MAX_SUBSTREAMS = 16
MAX_MODEL_BYTES = 64 << 20
