"""Clouds to tiles and back: all of a cloud but the coding of its octrees. See docs/format-packing.md."""
