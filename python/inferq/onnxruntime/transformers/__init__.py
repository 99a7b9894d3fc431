"""What libraries need of this package to run a model. The rest is the real onnxruntime's."""
