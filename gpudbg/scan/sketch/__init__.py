"""Reads a kernel's source for the stages of a first recipe. `cpp` and `python` give lines, and `stages` picks."""
