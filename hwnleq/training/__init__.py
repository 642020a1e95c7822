"""Equalizers, pruning, quantization-aware training and QONNX export."""
