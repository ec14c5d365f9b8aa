"""Reads C++ sources without compiling them: anchors, signatures and shadow copies."""
