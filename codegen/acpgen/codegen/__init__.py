"""Turns an ACP schema into a package of bindings: schema -> `normalise` -> `model` -> `render` -> files."""
