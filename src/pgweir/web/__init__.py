"""The explorer: a page, and the HTTP API that computes everything on it."""
