"""What a tensor or a buffer should hold: by an expression, or by a known-good capture.

`protocol` has what the two share. `evaluation` runs a recipe's expressions, and `against` reads a good capture.
`operations` lets an observer see each step of a model.
"""
