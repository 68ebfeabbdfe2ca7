"""The few ops that cost time. They import nothing from the rest of the project but `errors`."""

BACKENDS = "cpu", "xla", "pallas"
