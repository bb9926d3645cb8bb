"""Short scenarios in which little is left to chance, and ways to read both sides of a trial."""

from tests.tables import service


def callers(users, query, think="50ms", duration="1s", *, kind="sqlalchemy", pool=None, work=None, **settings):
    """Users who each think for a fixed time (or within a range), and whose queries take a fixed time.

    `users` may be a list of stages, as (duration, users).
    """
    load = {"think_time": think if isinstance(think, list) else [think, think]} | settings.pop("load", {})
    if isinstance(users, list):
        load["stages"] = [{"duration": time, "users": count} for time, count in users]
    else:
        load |= {"users": users, "duration": duration}
    work = {"query_time": query} | (work or {})
    return service(pool={"kind": kind} | (pool or {}), work=work, load=load, **settings)


def layers(trial, name):
    """A layer's figures, as (predicted, measured)."""
    return [next(layer for layer in side.layers if layer.name == name) for side in (trial.predicted, trial.measured)]


def open_at_end(trial, name="postgres"):
    sides = (trial.predicted, trial.measured)
    return [next(layer for layer in side.series.layers if layer.name == name).open[-1] for side in sides]


def summaries(trial):
    return trial.predicted.summary, trial.measured.summary
