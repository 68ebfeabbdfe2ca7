"""The model family (PPN, DAR, SMC) and its export to integer programs."""
