"""The real `fewsight label`: its page in a browser, and whom its server answers."""

import csv
import signal
from pathlib import Path
from urllib.parse import urlsplit

import requests
from playwright.sync_api import expect

from fewsight.classifier.model import Model
from tests.labelling import NAMES, running, write_pile
from tests.projects import ODD_NAMES
from tests.test_cli import in_a_scratch_folder, predict  # noqa: F401

expect.set_options(timeout=60_000)


class Person:
    def __init__(self, browser, address, names=NAMES, **options):
        self.page, self.names, self.faults = browser.new_page(**options), names, []
        self.page.set_default_timeout(60_000)
        for kind in ("dialog", "pageerror"):
            self.page.on(kind, lambda event: self.faults.append(event))
        self.page.on("console", lambda event: self.faults.append(event.text))
        self.page.on("request", lambda r: r.url.startswith(address) or self.faults.append(r.url))
        self.page.goto(address)
        self.page.wait_for_selector("figcaption")
        expect(self.page.locator("#progress")).not_to_contain_text("read")
        self.wait()

    def wait(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def press(self, key):
        self.page.keyboard.press(key)
        self.wait()

    def click(self, selector):
        self.page.locator(selector).first.click()
        self.wait()

    @property
    def shown(self):
        return self.page.inner_text("figcaption")

    def type_answers(self, count):
        for _ in range(count):
            self.page.fill("#name", self.names[int(self.shown[0])])
            self.press("Enter")

    def has_labelled(self, count):
        expect(self.page.locator("#progress")).to_contain_text(f"{count} of ")
        return len(Model.load(Path("m")).examples) == count


def test_by_keyboard_and_mouse_through_to_the_model(browser):
    write_pile(30)
    with running() as (process, address):
        her = Person(browser, address)
        page, first = her.page, her.shown
        page.keyboard.type(NAMES[int(first[0])])  # anywhere on the page
        her.press("Enter")
        assert her.has_labelled(1)
        her.press("ArrowLeft")
        assert her.shown == first
        her.press("ArrowRight")
        assert her.shown != first
        her.type_answers(6)
        order = page.locator(".class .name").all_inner_texts()
        her.press(str(order.index(NAMES[int(her.shown[0])]) + 1))
        her.click(f".class:has-text('{NAMES[int(her.shown[0])]}')")
        her.press("Enter")  # the model's guess, and not the button that she clicked
        assert her.has_labelled(9)

        her.click("[data-tab=confirm]")
        cards = page.locator(".pick")
        count, exception = cards.count(), cards.nth(0).get_attribute("title")
        box = cards.last.bounding_box()
        assert count >= 8
        assert box["y"] + box["height"] < page.viewport_size["height"]
        her.click(".pick")
        her.press("0")
        page.locator(".grid select").nth(1).select_option("")
        her.wait()
        her.press("Enter")
        assert her.has_labelled(8 + count)

        her.click("[data-tab=browse]")
        page.fill("[type=search]", exception)
        her.press("Enter")
        expect(page.locator(".grid li").first).to_contain_text("None of these")
        her.click(".enlarge")
        her.click("text=Remove the label")
        assert her.has_labelled(7 + count)

        her.click("[data-tab=check]")
        her.type_answers(10)
        expect(page.locator("#accuracy")).to_contain_text("Very likely between")
        expect(page.locator("#accuracy .figure")).to_be_visible()
        her.click("[aria-label='Edit cat']")
        page.fill("#new-name", "kitten")
        her.press("Enter")
        her.click("#finish")
        with page.expect_download() as download:
            her.click("#get-table")
        table = list(csv.DictReader(download.value.path().read_text().splitlines()))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    names = ["kitten", "dog", "bird"]
    for rows in (table, predict("pile")):
        assert [row["label"] for row in rows] == [names[n // 30] for n in range(90)]
        assert sum(row["labelled_by"] == "person" for row in rows) == 17 + count
    assert [fault for fault in her.faults if "CONNECTION_REFUSED" not in str(fault)] == []


def test_odd_names_on_a_tablet_in_the_dark_with_a_second_tab_and_a_kill(browser):
    write_pile(5, ODD_NAMES)
    Path("pile/0-00.png").rename("pile/0<img src=x onerror=alert(1)>.png")
    tablet = {"viewport": {"width": 768, "height": 1024}, "color_scheme": "dark"}
    with running() as (process, address):
        her = Person(browser, address, ODD_NAMES, **tablet)
        her.type_answers(6)
        other = Person(browser, address, ODD_NAMES)
        other.type_answers(2)
        assert her.has_labelled(8)
        her.page.reload()
        her.page.wait_for_selector("figcaption")
        her.wait()
        assert set(her.page.locator(".class .name").all_inner_texts()) > set(ODD_NAMES)
        for tab in ("confirm", "browse", "label"):
            her.click(f"[data-tab={tab}]")
            assert her.page.evaluate("document.documentElement.scrollWidth") <= 768
        background = "getComputedStyle(document.body).backgroundColor"
        assert her.page.evaluate(background) != other.page.evaluate(background)
        assert her.faults == other.faults == []
        process.kill()
        process.wait()
        her.press("1")
        expect(her.page.locator("#saved")).to_have_text("Not saved")
    assert len(Model.load(Path("m")).examples) == 8


def test_it_answers_only_its_own_page():
    key = next(iter(write_pile(1)))
    Path("secret.png").write_bytes(Path("pile/0-00.png").read_bytes() + b"x")
    with running("--classes", "cat,dog") as (_, address), requests.Session() as http:
        http.trust_env, parts = False, urlsplit(address)
        root, call = f"http://{parts.netloc}", {"json": {"name": "cat"}}
        assert parts.hostname == "127.0.0.1"
        assert http.get(address).headers["Content-Security-Policy"].startswith("default-src 'self'")
        assert http.get(address.rstrip("/")).url == address
        for path in (
            "/",
            "/app.js",
            f"/pictures/{key}/small",
            f"/{'a' * 32}/",
            f"{parts.path[:-1]}x/",
        ):
            assert http.get(root + path).status_code == 403
        for path in (
            "pictures/..%2Fsecret.png/large",
            "..%2Fserver.py",
            "pictures/secret.png/large",
        ):
            assert http.get(address + path).status_code in (400, 404)
        delete = f"{address}api/delete_class"
        for headers in (
            {"Host": "other.example"},
            {"Origin": "http://localhost:1"},
            {"Origin": "null"},
        ):
            assert http.post(delete, headers=headers, **call).status_code in (400, 403)
        assert http.post(delete, data='{"name": "cat"}').status_code == 415
        assert http.get(delete).status_code in (404, 405)
        assert Model.load(Path("m")).classes == ["cat", "dog"]
        assert http.post(delete, headers={"Origin": root}, **call).ok
