"""The model family (PPN, DAR, SMC) and its export to integer programs."""

FAMILIES = "tuned", "paper", "values"  # modules here, each with a PPN and a DAR
