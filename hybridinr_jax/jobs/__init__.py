"""Encode, decode and verify, and the threads, cluster and outputs that they use."""
