"""The octree, its context, and the one walk that encodes and decodes it."""
