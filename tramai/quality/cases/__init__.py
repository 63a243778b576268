"""Labelled cases: read from files, checked against a method, run and scored."""
