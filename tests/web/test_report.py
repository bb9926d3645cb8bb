import re

import pytest
from msgspec import structs
from playwright.sync_api import expect

from pgweir.readers.load import stack_from_tables
from pgweir.report.html import simulation_page
from pgweir.sim import simulate

MARKUP = "</script><img src=x onerror=alert(1)><!--"


def run(size, name="app"):
    """Requests of exactly 100 ms, at 100 a second: ten connections are busy."""
    pool = {"kind": "psycopg", "max_size": size, "min_size": size, "acquire_timeout": "1s"}
    work = {"query_time": "100ms", "distribution": "constant"}
    service = {"name": name, "pool": pool, "work": work, "load": {"rate": 100, "duration": "20s"}}
    return simulate(stack_from_tables({"title": name, "service": service}))


@pytest.fixture
def show(page, tmp_path):
    def show(text):
        (path := tmp_path / "report.html").write_text(text, encoding="utf-8")
        page.context.set_offline(True)
        page.goto(path.as_uri())

    return show


def test_the_report_draws_its_charts_from_one_file(page, show):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    show(simulation_page(run(5)))
    expect(page.locator("[data-figure=peak_server_connections] .value")).to_have_text("5")
    for title in ("Load and goodput", "Latency", "Connections", "Queues", "Failures"):
        expect(page.get_by_role("img", name=re.compile(f"^{title}:")).locator("canvas")).to_be_visible()
    assert len([address for address in asked if not address.startswith("data:")]) == 1


def test_a_measured_run_stands_beside_the_prediction(page, show):
    measured = run(5)
    show(
        simulation_page(
            run(40), measured=structs.replace(measured, summary=structs.replace(measured.summary, time=None))
        )
    )
    expect(page.locator("[data-figure=peak_server_connections] dd")).to_have_text(["5", "Predicted: 40"])
    expect(page.get_by_role("region", name="Failures")).to_contain_text("couldn't get a connection after 1.00 sec")


def test_names_stay_text(page, show):
    show(simulation_page(run(40, MARKUP)))
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert page.locator("img").count() == 0


def test_arrow_keys_read_out_a_chart(page, show):
    show(simulation_page(run(40)))
    page.get_by_role("img", name=re.compile("^Latency:")).press("End")
    chart = page.get_by_role("figure", name="Latency")
    expect(chart).to_contain_text("at 20 s")
    expect(chart.get_by_role("listitem").first).to_have_text(re.compile(r"p50\s*100 ms"))
