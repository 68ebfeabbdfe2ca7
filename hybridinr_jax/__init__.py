"""HybridINR: a lossless point cloud codec."""
