"""Renderings of the records that the jobs return."""
