"""The quick methods of coding a column: a simple guess at each row, and pcodec for what the guess misses."""
