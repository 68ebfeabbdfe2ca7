"""The few ops that cost time. They import nothing from the rest of the project but `errors`."""

BACKENDS = "cpu", "xla", "pallas"
PLACE = 4  # numbers from which a device finds a node's neighbours: x, y, z and a patch; see hashing.py
