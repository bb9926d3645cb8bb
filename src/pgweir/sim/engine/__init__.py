"""The compiled part of the simulator: everything that runs once per request."""
