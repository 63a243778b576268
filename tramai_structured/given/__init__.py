"""JSON Schemas that are given as data, where others are made from a Python type."""
