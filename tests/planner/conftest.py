from tests.support.temporal import queue, temporal_address  # noqa: F401
