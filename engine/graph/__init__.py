"""Loading, inspecting, editing and saving ONNX graphs."""
