"""Serves a method to front ends that speak AG-UI. It needs `pip install "tramai[ag-ui]"`."""

from tramai.ag_ui.request import read_request
from tramai.ag_ui.response import encode

__all__ = ["encode", "read_request"]
