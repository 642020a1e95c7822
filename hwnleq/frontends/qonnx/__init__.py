"""Translation of a QONNX file to the integer graph. The entry point is `importer`."""
