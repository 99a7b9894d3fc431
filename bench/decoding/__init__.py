"""Language and speech decoders, against OpenVINO, ONNX Runtime and onnxruntime-genai."""
