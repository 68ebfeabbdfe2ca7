"""The encoder's choice of a model for a GoPC, and its overfitting."""
