"""Random graphs with untypical data, and the results that ONNX Runtime allows them.

A graph is evaluated while it is built, one node at a time on ONNX Runtime. Beside each value goes a
radius for every element: how far rounding can have moved another correct engine's value. The radius
is zero where nothing has been rounded, and infinite where the specification leaves the value open.
"""
