"""The page in Chromium, on files/shop.toml: 200 requests a second of 50 ms, from 10 x 10 connections, through 30."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pgweir import examples


@pytest.fixture
def shop(page, url):
    page.goto(url)
    expect(page.locator("#verdict")).to_contain_text("It fits: at most 30 connections")
    return page


def box(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def enter(page, label, text):
    box(page, label).fill(text)
    box(page, label).press("Enter")


def claim(page, phase="rollout"):
    return page.locator(f"[data-phase={phase}] .total")


def layer(page, name):
    return page.locator(f"[data-layer={name}]")


def status(page, name):
    return layer(page, name).get_by_role("img")


def node(page, name):
    return page.get_by_role("article", name=name)


def figure(page, key):
    return page.locator(f"[data-figure={key}] .value")


def test_each_of_the_eight_main_controls_moves_the_figures_that_depend_on_it(shop):
    def reset():
        shop.get_by_role("button", name="Reset", exact=True).click()
        expect(shop.locator("#verdict")).to_contain_text(
            "It fits: at most 30 connections can reach postgres, which admits 97"
        )

    shop.get_by_role("radio", name="session").check()
    expect(layer(shop, "multiplexing")).to_contain_text("100 client connections need 100 servers")
    expect(shop.locator("#findings")).to_contain_text("session-pool-starved")
    reset()

    enter(shop, "Pool size", "40")
    expect(claim(shop)).to_have_text(re.compile(r"^40\s+fits"))
    expect(layer(shop, "sizing")).to_contain_text("600/s → 800/s")  # size / 50 ms
    expect(layer(shop, "sizing")).to_contain_text("120 s → 90 s")  # 3,600 s / size
    expect(shop.locator("#sweep")).to_contain_text(re.compile(r"capacity\s*800/s.*claim\s*40.*gap\s*90 s", re.DOTALL))
    expect(layer(shop, "prepared")).to_contain_text("No change from the last move")

    enter(shop, "Client cap", "129")  # 13 replicas in a rollout x 10
    expect(shop.locator("#findings")).to_contain_text("client-cap-exceeded")
    expect(node(shop, "Pooler")).to_contain_text("Binds first: max_client_conn")
    reset()

    enter(shop, "(database, user) pairs", "4")
    expect(claim(shop)).to_have_text(re.compile(r"^120\s+does not fit"))
    expect(status(shop, "stack")).to_have_accessible_name("Error")
    reset()

    enter(shop, "max_connections", "32")
    expect(shop.locator("#verdict")).to_contain_text(re.compile("30 connections can reach postgres.* admits 29"))
    reset()

    enter(shop, "Service time", "200ms")
    expect(node(shop, "Pooler")).to_contain_text("40 needed of 30")
    expect(status(shop, "sizing")).to_have_accessible_name("Error")
    expect(figure(shop, "throughput_per_s")).to_have_text(re.compile(r"^1[45]\d/s"))  # 30 / 200 ms

    enter(shop, "Queue timeout", "2s")
    expect(shop.locator("[data-exit=timeout] .when")).to_have_text("2 s")

    expect(status(shop, "prepared")).to_have_accessible_name("Fine")
    enter(shop, "Prepared-statement cap", "0")
    expect(status(shop, "prepared")).to_have_accessible_name("Error")


def test_the_cascade_follows_a_slider_in_mid_drag_and_back_undoes_the_whole_drag(shop):
    track = shop.get_by_role("slider", name="Pool size").bounding_box()
    middle = track["y"] + track["height"] / 2
    shop.mouse.move(track["x"] + track["width"] / 2, middle)
    shop.mouse.down()
    shop.mouse.move(track["x"], middle, steps=8)
    expect(claim(shop)).to_have_text(re.compile(r"^1\s"))
    shop.mouse.up()
    expect(layer(shop, "sizing")).to_contain_text("30 → 1")
    shop.go_back()
    expect(claim(shop)).to_have_text(re.compile(r"^30\s"))


def test_a_slider_works_by_keyboard_and_the_url_brings_the_state_back(shop):
    expect(box(shop, "Pool size")).to_have_accessible_description(re.compile("pgbouncer.ini:8.*default 20"))
    shop.get_by_role("slider", name="Replicas").press("ArrowRight")
    shop.get_by_role("switch", name="Use a pooler").press("Space")
    expect(claim(shop, "steady")).to_have_text(re.compile(r"^110\s"))
    shop.reload()
    expect(box(shop, "Replicas")).to_have_value("11")
    expect(claim(shop, "steady")).to_have_text(re.compile(r"^110\s"))
    with shop.expect_download() as download:
        shop.get_by_role("button", name="Download").click()
    tables = tomllib.loads(download.value.path().read_text())
    assert tables["service"][0]["replicas"] == 11
    assert "pgbouncer" not in tables


def test_a_stale_answer_is_never_drawn(shop):
    held = []
    shop.route("**/api/evaluate*", lambda route: held.append(route))
    shop.evaluate("""() => {
        window.drawn = new Set();
        const total = document.querySelector("[data-phase=rollout] .total b");
        const everything = { subtree: true, characterData: true, childList: true };
        new MutationObserver(() => drawn.add(total.textContent)).observe(total, everything);
    }""")

    def answer(count):
        while len(held) < count:
            shop.wait_for_timeout(10)
        held[count - 1].continue_()

    with shop.expect_request("**/api/evaluate*"):
        enter(shop, "Pool size", "41")
    enter(shop, "Pool size", "42")
    answer(1)
    answer(2)
    expect(claim(shop)).to_contain_text("42")
    assert shop.evaluate("[...drawn]") == ["42"]


def test_a_bad_value_is_shown_beside_its_control_even_when_a_link_brings_it(page, url):
    page.goto(f"{url}#start=files&service[0].work.query_time=<b>fast</b>")
    expect(box(page, "Service time")).to_have_accessible_description(re.compile("expected a duration with a unit"))
    expect(box(page, "Service time")).to_have_value("<b>fast</b>")
    enter(page, "Service time", "100ms")
    expect(node(page, "Pooler")).to_contain_text("20 needed of 30")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_other_settings_are_one_click_away(shop):
    shop.get_by_role("group", name="PostgreSQL").get_by_text("more settings").click()
    enter(shop, "superuser_reserved_connections", "10")
    expect(shop.locator("#verdict")).to_contain_text("which admits 90")


def test_a_pinned_configuration_stands_beside_the_new_one(shop):
    shop.get_by_role("button", name="Pin to compare").click()
    enter(shop, "Pool size", "5")
    expect(shop.get_by_role("group", name="Pinned")).to_contain_text("30 → 5")
    expect(claim(shop)).to_contain_text("pinned 30")
    expect(figure(shop, "peak_server_connections")).to_have_text("5")
    expect(shop.locator("[data-figure=throughput_per_s] .other")).to_have_text(re.compile(r"Pinned: (1[89]|2[01])\d/s"))


def test_the_page_says_why_it_cannot_simulate(shop):
    enter(shop, "Service time", "")
    expect(shop.locator("#simulation")).to_contain_text(re.compile("Not simulated: .*query_time"))


def test_an_exercise_is_solved_by_a_fix_and_not_by_changing_its_premise_and_is_remembered(shop):
    shop.get_by_role("button", name="Incidents").click()
    shop.locator("a[href='#start=five-users']").click()
    exercise = shop.get_by_role("group", name="Exercise")
    enter(shop, "max_connections", "200")
    expect(shop.locator("#verdict")).to_contain_text("admits 197")
    expect(exercise).to_contain_text("Put back max_connections")
    shop.get_by_role("button", name="Reset max_connections").click()
    enter(shop, "Pool size", "19")  # 5 x 19 = 95 of 97
    expect(exercise.get_by_role("status")).to_have_text("Solved")
    shop.reload()
    shop.get_by_role("button", name="Incidents").click()
    expect(shop.get_by_role("region", name="The two-pool stack")).to_contain_text(re.compile(r"1 of \d+ solved"))


def test_the_plan_comes_with_reasons_and_a_diff_that_git_accepts_and_moves_the_controls(shop, tmp_path):
    enter(shop, "Pool size", "5")  # Half of the 10 that are busy.
    shop.get_by_role("button", name="Plan").click()
    expect(shop.get_by_role("row", name="Before")).to_contain_text("missed", timeout=60_000)
    expect(shop.get_by_role("row", name="After")).to_contain_text("met")
    expect(shop.get_by_role("dialog")).to_contain_text("It breaks at")
    change = shop.get_by_role("row", name="default_pool_size")
    expect(change).to_contain_text("200/s x 50 ms = 10")
    size = change.locator("b").inner_text()
    assert 10 < int(size) < 20

    with shop.expect_download() as download:
        shop.get_by_role("button", name="Download the diff").click()
    copy = shutil.copytree(Path(__file__).with_name("files"), tmp_path / "files")
    subprocess.run(["git", "apply", download.value.path()], cwd=copy, check=True)
    assert f"; Raised for the sale.\ndefault_pool_size = {size}\n" in (copy / "pgbouncer.ini").read_text()

    shop.get_by_role("button", name="Apply to the controls").click()
    expect(box(shop, "Pool size")).to_have_value(size)
    expect(shop.get_by_role("group", name="Pinned")).to_contain_text(f"5 → {size}")
    expect(shop.locator("#verdict")).to_contain_text("meets the goal")


def test_the_plan_asks_for_a_goal_and_does_not_answer_a_leak_with_a_size(page, url):
    page.goto(f"{url}#start=files&goal.p99=&goal.max_failures=&service[0].work.leak=0.01")
    page.get_by_role("button", name="Plan").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("A plan needs a goal")
    enter(dialog, "p99 latency", "soon")
    expect(dialog.get_by_role("alert")).to_contain_text("expected a duration")
    enter(dialog, "p99 latency", "1s")
    expect(dialog).to_contain_text(re.compile("No setting can meet the goal.*leak", re.DOTALL))
    expect(dialog.get_by_role("button", name="Apply")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Plan")).to_be_focused()


def test_what_the_files_lack_is_not_guessed_and_can_be_added(page, explorer, tmp_path):
    settings = "spring.datasource.url=jdbc:postgresql://${HOST}/shop\nspring.datasource.hikari.maximum-pool-size=25\n"
    (tmp_path / "application.properties").write_text(settings)
    with explorer(".", folder=tmp_path) as process:
        page.goto(process.url)
        expect(page.locator("#verdict")).to_contain_text("a server that the files do not describe")
        expect(box(page, "Pool per process")).to_have_accessible_description(re.compile("application.properties:2"))
        page.get_by_role("button", name="Add a stock server").click()
        enter(page, "Replicas", "4")
        expect(claim(page)).to_have_text(re.compile(r"100\s+does not fit"))


def test_another_service_is_chosen_from_the_picture_and_brings_its_own_controls(page, url):
    page.goto(f"{url}#start=five-users")
    name = examples.load("five-users").services[3].name
    page.locator("#stack").get_by_role("button", name=name).click()
    expect(node(page, f"Application {name}")).to_be_visible()
    enter(page, "Replicas", "7")
    expect(page).to_have_url(re.compile(r"service\[3\]\.replicas=7"))


def test_every_incident_opens_unsolved_with_a_fault(page, url):
    page.route("**/api/simulate*", lambda route: route.abort())
    for example in examples.catalog():
        page.goto(f"{url}#start={example.name}")
        expect(page.get_by_role("heading", level=1)).to_have_text(example.title)
        expect(page.locator("#verdict").get_by_role("img")).to_have_accessible_name(re.compile("Error|Warning"))


def test_it_fits_a_phone_follows_the_dark_theme_and_asks_no_other_host(page, url):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    page.get_by_role("button", name="Settings").click()
    enter(page, "Pool size", "5")
    expect(figure(page, "peak_server_connections")).to_have_text("5")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    dark = re.compile(r"rgb\(\d\d, \d\d, \d\d\)")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Light or dark").click()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
    assert all(address.startswith(url) for address in asked)
