"""Flows from data. A definition may come from anyone, so nothing in it is run as code."""
