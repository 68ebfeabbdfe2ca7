"""Pretraining a PPN or a DAR's base layer, and the data that they learn from."""
