"""The building blocks of equalizers."""
