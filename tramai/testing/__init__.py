"""Test services with no model."""

from tramai.testing.fake import FakeProvider

__all__ = ["FakeProvider"]
