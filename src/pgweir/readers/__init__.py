"""Users' files in, a `Stack` out: one module per format. Nothing that is read is ever executed."""
