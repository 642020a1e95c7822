"""Recipes: their schema, overrides and validation."""
