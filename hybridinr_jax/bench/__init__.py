"""Measure the codec: the benchmark, the paper's experiments, and the picture of a stream."""
