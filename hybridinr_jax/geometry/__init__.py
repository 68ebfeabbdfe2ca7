"""Cells to bytes and back: the octree, its context and the walk that codes it."""
