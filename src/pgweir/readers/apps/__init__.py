"""The pools that an application opens, given the environment and the command that it is started with."""
