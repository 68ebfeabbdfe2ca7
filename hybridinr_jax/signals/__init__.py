"""What the networks code, and the integer models that code it."""
