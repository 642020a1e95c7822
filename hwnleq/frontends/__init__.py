"""Importers that translate a model file to the integer graph."""
