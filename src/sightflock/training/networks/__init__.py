"""Torch modules and ONNX export."""
