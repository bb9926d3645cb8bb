"""What a watch measures, the size that this calls for, the scenario that it saves, and its metrics."""

import json
import math
import random
import subprocess
import sys
import time
import tomllib

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import pgweir
from pgweir.client.engine.times import Times
from pgweir.readers.load import read_stack
from tests.client.faces import EVERY, THEIRS, any_pool, connector, done

PREFIX = "db.client.connection."


def test_times_have_the_mean_and_the_quantiles_of_their_distribution():
    times, draw = Times(), random.Random(1)
    for _ in range(50_000):
        times.add(round(draw.expovariate(1 / 45_000)))
    assert times.mean == pytest.approx(0.045, rel=0.02)
    assert times.variability == pytest.approx(1, rel=0.05)
    assert times.quantile(0.5) == pytest.approx(0.045 * math.log(2), rel=0.05)
    assert times.quantile(0.99) == pytest.approx(0.045 * math.log(100), rel=0.05)


@pytest.mark.parametrize("kind", EVERY)
async def test_rates_and_times_agree_with_the_clock(kind, app):
    async with any_pool(kind, app.url, size=2) as face:
        watch = pgweir.watch(face.pool)
        await face.use()
        began = time.monotonic()
        watch.reset_stats()
        for _ in range(4):
            await face.use(0.01)
        stats, took = watch.stats(), time.monotonic() - began

    assert (stats.acquires, stats.max_size, stats.recommended_size) == (4, 2, 1)
    assert 0.036 < stats.seconds <= took
    assert stats.arrivals_per_s == pytest.approx(4 / stats.seconds)
    assert 0.009 < stats.hold_mean < took / 4 - stats.wait_mean
    assert stats.utilisation == pytest.approx(stats.arrivals_per_s * stats.hold_mean / 2)  # Little's law.


def measured(watch, rate, hold, demand):
    """Give a watch a hundred seconds of load without waiting for them."""
    tally, draw = watch.ledger.tally, random.Random(1)
    tally.since_us -= 100_000_000
    for number in range(100 * rate):
        tally.arrive(tally.since_us + number * 1_000_000 // rate, demand)
        tally.holds.add(round(draw.expovariate(1 / hold) * 1e6))
    return watch


@pytest.mark.parametrize(("demand", "size"), [(1000, 11), (3, 3)])
def test_the_size_is_erlangs_unless_there_are_fewer_callers(demand, size):
    """At 100 a second and 45 ms, the chance to wait is 1.9% with 10 connections and 0.72% with 11."""
    with pgweir.Pool(object) as pool:
        stats = measured(pool.watch, 100, 0.045, demand).stats()
    assert stats.recommended_size == size
    assert f"size: with {size}, 99% of acquires" in str(stats)


def test_a_saved_scenario_simulates_the_load_that_was_measured(tmp_path):
    path = tmp_path / "measured.toml"
    with pgweir.Pool(object, max_size=12, acquire_timeout=5, name='fares "eu"') as pool:
        measured(pool.watch, 100, 0.045, 1000).save(path, replicas=3, processes=2)

    (service,) = tomllib.loads(path.read_text())["service"]
    assert (service["name"], service["replicas"], service["processes"]) == ('fares "eu"', 3, 2)
    assert service["pool"].items() >= {"kind": "pgweir", "max_size": 12, "acquire_timeout": "5s"}.items()
    command = [sys.executable, "-m", "pgweir", "simulate", path, "--format", "json"]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["summary"]
    assert summary["throughput_per_s"] == pytest.approx(600, rel=0.05)
    assert summary["p99_ms"] == pytest.approx(45 * math.log(100), rel=0.15)


@pytest.mark.parametrize("kind", EVERY)
async def test_every_pool_is_saved_as_its_own_kind(kind, app, tmp_path):
    async with any_pool(kind, app.url, size=2) as face:
        watch = pgweir.watch(face.pool)
        with pytest.raises(ValueError, match="has measured nothing yet"):
            watch.scenario()
        await face.use()
        watch.save(path := tmp_path / "measured.toml")

    (service,) = read_stack(path).services
    assert (service.pool.kind.value, service.pool.max_size.value) == (kind.partition("-")[0], 2)
    assert app.password not in path.read_text()


def points(reader):
    """Each point's value, or a histogram's count, by metric and state."""
    data = reader.get_metrics_data()
    return {
        (metric.name.removeprefix(PREFIX), *filter(None, [point.attributes.get(f"{PREFIX}state")])): (
            point.count if metric.unit == "s" else point.value
        )
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
        if metric.name.startswith(PREFIX) and point.attributes[f"{PREFIX}pool.name"] == "fares"
    }


def test_metrics_have_the_standard_names(app):
    provider = MeterProvider([reader := InMemoryMetricReader()])
    with (
        pgweir.Pool(object, meter_provider=provider),
        pgweir.Pool(connector("pgweir", app.url), max_size=1, name="fares", meter_provider=provider) as pool,
    ):
        pool.release(pool.acquire())
        with pool.connection():
            with pytest.raises(pgweir.PoolTimeout):
                pool.acquire(timeout=0)
            assert points(reader) == {
                ("count", "idle"): 0,
                ("count", "used"): 1,
                ("limit",): 1,
                ("idle.max",): 1,
                ("idle.min",): 0,
                ("pending_requests",): 0,
                ("timeouts",): 1,
                ("create_time",): 1,
                ("wait_time",): 2,
                ("use_time",): 1,
            }
    assert ("limit",) not in points(reader)


@pytest.mark.parametrize("kind", THEIRS)
async def test_a_watched_pool_has_metrics_too(kind, app):
    provider = MeterProvider([reader := InMemoryMetricReader()])
    async with any_pool(kind, app.url, size=2) as face:
        pgweir.watch(face.pool, name="fares", meter_provider=provider)
        first, second = await done(face.take()), await done(face.take())
        await face.give(first)
        seen = points(reader)
        await face.give(second)
    expected = {("count", "idle"): 1, ("count", "used"): 1, ("limit",): 2, ("wait_time",): 2, ("use_time",): 1}
    assert seen.items() >= expected.items()
