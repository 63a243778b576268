"""Test services with no model."""

from tramai.testing.fake import FakeProvider
from tramai.testing.guard import block_real_providers
from tramai.testing.replay import ReplayProvider
from tramai.testing.script import delayed, streamed, tool_call

__all__ = ["FakeProvider", "ReplayProvider", "block_real_providers", "delayed", "streamed", "tool_call"]
