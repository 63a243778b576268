"""What all of tramai's pages share: one look, and a policy that lets them load and send nothing."""

from tramai.pages.rendering import render_page

__all__ = ["render_page"]
