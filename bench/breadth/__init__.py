"""Every operator family and every interface, on tiny and on large inputs, beside ONNX Runtime."""
