"""Pretraining and overfitting."""
