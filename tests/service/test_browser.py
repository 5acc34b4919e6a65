"""The pages and the explorer in headless Chromium."""

import csv
import json
import re
import shutil
from contextlib import contextmanager
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import unavailable
from tests.service.processes import PATIENCE_SECONDS, Deployment
from tests.service.support import ENDLESS, generated, send_example

KEY = "s3cret"
CREDENTIALS = {"username": "", "password": KEY}
PHONE = {"width": 360, "height": 740}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]
HOSTILE = [
    "<script>console.error('ran')</script>",
    "\"><img src=x onerror=console.error('ran')>",
    "</title></svg><b>$\\frac{1}{2}$",
    "long" * 60,
]

expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        unavailable("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("browsed")) as deployment:
        server = deployment.server(api_keys=KEY)
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        rows = generated() | {"label_names": HOSTILE}
        server.train("odd", algorithm="m2cc", params={"calibrate": True}, **rows)
        yield server


@contextmanager
def visit(browser, server, refusals=(), **options):
    """A page and the paths that it asks for. It may log no error but `refusals`, nor ask others."""
    errors, paths = [], []
    with browser.new_context(base_url=server.url, **options) as context:
        context.set_default_timeout(1000 * PATIENCE_SECONDS)

        def admit(route):
            url = route.request.url
            if url.startswith(f"{server.url}/"):
                paths.append(url.removeprefix(server.url))
                route.continue_()
            else:
                errors.append(f"asked for {url}")
                route.abort()

        context.route("**", admit)
        context.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page(), paths
    assert [e for e in errors if not any(f"status of {code}" in str(e) for code in refusals)] == []


def test_with_a_key_both_pages_open_on_a_phone_and_fetch_nothing(browser, server):
    with visit(browser, server, http_credentials=CREDENTIALS, viewport=PHONE) as (page, paths):
        page.goto("/")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.get_by_role("link", name="odd", exact=True).click()
        page.wait_for_url("**/report", wait_until="networkidle")

        assert set(paths) == {"/", "/models/odd@1/report"}
        assert sorted(page.locator(".labels tbody th").all_inner_texts()) == sorted(HOSTILE)
        assert page.locator("script, img, b").count() == 0
        # The policy admits the stylesheet by its hash, or not at all.
        expect(page.locator("nav")).to_have_css("display", "flex")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_overview_shows_new_jobs_keeps_the_focus_and_cancels(browser, server):
    job = server.submit(name="n" * 64, **ENDLESS)
    with visit(browser, server, http_credentials=CREDENTIALS, viewport=PHONE) as (page, _):
        page.goto("/")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        cancel = page.locator(f"#job-{job['id']}").get_by_role("button", name="Cancel")
        cancel.focus()
        ranked = server.submit("/evaluate", algorithms=["br", "cc"], folds=2, **generated())
        expect(page.locator(f"#job-{ranked['id']}")).to_be_visible()
        expect(cancel).to_be_focused()
        cancel.press("Enter")
        assert server.finish(job)["status"] == "cancelled"
        best = server.finish(ranked)["result"]["ranking"][0]["algorithm"]

        expect(page.locator("#jobs")).to_contain_text(f"Best: {best}")
        page.get_by_role("link", name="evaluate").click()
        expect(page.locator("#ranking .best th")).to_have_text(best)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def ticked(page):
    return {box.input_value() for box in page.locator(".choices :checked").all()}


def press(page, key):
    """Answers the row, and gives the id of the one that shows next."""
    with page.expect_response("**/next?*"):
        page.keyboard.press(key)
    return shown(page)


def shown(page):
    expect(page.locator("#desk:not([aria-busy]) #confirm")).to_be_enabled()
    return page.locator("#row").get_attribute("data-id")


def test_from_a_file_to_a_tagged_one_by_keyboard_with_a_key(browser, server, tmp_path):
    with (tmp_path / "März notes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["note"], *([f"{HOSTILE[n % 4]} and note {n}"] for n in range(30))]
        )
    name_is_free = ["404"]
    with visit(browser, server, name_is_free, http_credentials=CREDENTIALS, viewport=PHONE) as (
        page,
        _,
    ):
        page.goto("/")
        page.get_by_label("Your file").set_input_files(file.name)
        page.get_by_label("Your labels").fill("\n".join(["plain: of no note", *HOSTILE]))
        page.get_by_role("button", name="Start labelling").click()
        first = shown(page)
        page.reload()
        assert shown(page) == first
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

        with page.expect_response("**/suggestion"):
            page.keyboard.press("2")
        expect(page.locator(".known")).to_have_count(1)
        second = press(page, "Enter")
        assert press(page, "ArrowRight") not in (first, second)
        assert [press(page, "ArrowLeft"), press(page, "ArrowLeft")] == [second, first]
        assert server.http.get("/datasets/marz-notes/progress").json()["labelled"] == 0
        labels = ticked(page)
        press(page, "Enter")
        assert page.locator("main script, img, b").count() == 0

        page.get_by_role("link", name="Labels, models and history").click()
        page.get_by_role("button", name=f"Rename {HOSTILE[0]}").click()
        page.get_by_role("dialog").get_by_role("textbox").fill("renamed")
        page.keyboard.press("Enter")
        expect(page.locator("#labels")).to_contain_text("renamed")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        with page.expect_download() as download:
            page.get_by_role("link", name="as CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))

    (own,) = (row for row in rows if row["reviewed"])
    assert (len(rows), own["id"]) == (30, first)
    assert set(json.loads(own["labels"])) == {"renamed" if n == HOSTILE[0] else n for n in labels}


def test_the_rules_hold_as_labels_are_ticked_and_an_answer_is_never_overwritten(browser, server):
    names = [f"topic {letter}" for letter in "abcdefghijkl"]
    rows = {"features": [{"text": f"this is about {name} again"} for name in names * 2]}
    server.http.post(
        "/datasets/ruled/rows", json=rows | {"label_descriptions": dict.fromkeys(names, "")}
    )
    rules = {"rules": {"implies": [["topic k", "topic a"]], "exclusive": [["topic k", "topic l"]]}}
    server.finish(server.http.post("/datasets/ruled/draft", json=rules).json()["job"])
    refusals = ("422", "409")
    with visit(browser, server, refusals, http_credentials=CREDENTIALS) as (page, _):
        page.goto("/datasets/ruled/labelling")
        id = shown(page)
        for name in ("topic l", "topic k"):
            if name not in ticked(page):
                page.keyboard.type(name)
                page.keyboard.press("Enter")
        expect(page.get_by_role("checkbox", name="topic l")).not_to_be_checked()
        assert {"topic a", "topic k"} <= ticked(page)

        theirs = {"id": id, "labels": ["topic b"]}
        server.http.post("/datasets/ruled/answers", json=theirs).raise_for_status()
        assert press(page, "Enter") != id
        expect(page.locator("#notice")).to_contain_text("Their answer was kept")
    stored = server.http.post("/datasets/ruled/suggestion", json={"id": id}).json()["labels"]
    assert stored == ["topic b"]


class Operation:
    """One route's panel in the explorer."""

    def __init__(self, page, path):
        self.page = page
        self.panel = page.locator(".opblock-post", has=page.locator(f'[data-path="{path}"]'))
        self.panel.locator(".opblock-summary-control").click()
        self.editor = self.panel.locator("textarea")
        self.reply = self.panel.locator(".live-responses-table")

    def send_as(self, media_type):
        self.panel.get_by_label("Request content type").select_option(media_type)

    def fill(self, file, **fields):
        self.send_as("multipart/form-data")
        self.panel.locator('[data-property-name="file"] input').first.set_input_files(file)
        for name, value in fields.items():
            field = self.panel.locator(f'[data-property-name="{name}"]')
            if name == "label_columns":
                field.get_by_role("button", name="Add string item").click()
            field.get_by_role("textbox").fill(value)

    def execute(self):
        if (wait := self.panel.get_by_placeholder("wait")).count():
            wait.fill("100")
        self.page.wait_for_timeout(500)  # Swagger UI takes in what was typed after a pause
        with self.page.expect_response(lambda response: response.request.method == "POST") as sent:
            self.panel.get_by_role("button", name="Execute").click()
        assert sent.value.ok, sent.value.text()
        return sent.value.json()


@pytest.fixture
def explorer(browser, server):
    with visit(browser, server, http_credentials=CREDENTIALS) as (page, _):
        page.goto("/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        dialog = page.locator(".modal-ux")
        dialog.get_by_role("textbox").fill(KEY)
        dialog.locator("button.authorize").click()
        dialog.locator("button.btn-done").click()
        yield page


def test_a_train_and_a_predict_run_from_the_explorer_which_keeps_its_key(explorer):
    explorer.get_by_role("link", name="Models, datasets and jobs").click()
    explorer.go_back()
    for path, text in (("/train", '"status": "succeeded"'), ("/predict", '"predictions"')):
        operation = Operation(explorer, path)
        operation.execute()
        expect(operation.reply).to_contain_text(text)


def test_each_form_left_at_its_defaults_answers_as_the_plain_request(explorer, server, tmp_path):
    def lasting(reply):
        text = json.dumps(
            {key: reply.get(key) for key in ("predictions", "data", "result", "rows")}
        )
        return re.sub(r'_seconds": [-.e0-9]+', "", text)

    file = tmp_path / "rows.csv"
    file.write_text(
        "x,tags\n" + "".join(f"{n},{'a|b' if n % 30 > 9 else 'c'}\n" for n in range(30))
    )
    tags = {"label_columns": "tags"}
    for path, fields in {
        "/train": {"name": "formed", **tags},
        "/predict": {"model": "formed@1"},
        "/evaluate": {"model": "formed@1"},
        "/drift": {"model": "formed@1"},
        "/audit": tags,
    }.items():
        operation = Operation(explorer, path)
        operation.fill(file, **fields)
        plain = partial(server.http.post, data=fields, files={"file": file.read_bytes()})
        assert lasting(operation.execute()) == lasting(plain(f"{path}?wait=100").json())
        operation.panel.locator(".opblock-summary-control").click()


def test_a_filled_form_gives_way_to_the_json_example(explorer, tmp_path):
    (tmp_path / "rows.csv").touch()
    operation = Operation(explorer, "/predict")
    example = operation.editor.input_value()
    operation.fill(tmp_path / "rows.csv", model="odd")
    explorer.wait_for_timeout(500)
    operation.send_as("application/json")
    expect(operation.editor).to_have_value(example)


def test_a_large_reply_is_shown_as_one_text(explorer, tmp_path):
    (tmp_path / "rows.csv").write_text("0,1,2,3,4\n" + "1,0,1,0,1\n" * 1000)
    operation = Operation(explorer, "/predict")
    operation.fill(tmp_path / "rows.csv", model="odd")
    assert len(operation.execute()["predictions"]) == 1000
    expect(operation.reply).to_contain_text('"predictions"')
    assert operation.reply.locator("span").count() < 100


def test_a_collapsed_form_keeps_its_file_and_fields(explorer, tmp_path):
    (tmp_path / "rows.csv").write_text("0,1,2,3,4\n1,0,1,0,1\n")
    operation = Operation(explorer, "/predict")
    operation.fill(tmp_path / "rows.csv", model="odd")
    operation.panel.locator(".opblock-summary-control").click()
    expect(operation.panel.get_by_role("button", name="Execute")).to_be_hidden()
    operation.panel.locator(".opblock-summary-control").click()
    assert len(operation.execute()["predictions"]) == 1


def test_the_examples_succeed_from_the_top_of_the_explorer_to_its_end(explorer, server):
    paths, failed = server.http.get("/openapi.json").json()["paths"], {}
    methods = explorer.locator(".opblock-summary-method").all_inner_texts()
    routes = [each.get_attribute("data-path") for each in explorer.locator("[data-path]").all()]
    for method, route in zip(methods, routes, strict=True):
        response = send_example(server, method.lower(), route, paths[route][method.lower()])
        if response is not None and not response.is_success:
            failed[method, route] = response.text
    assert (failed, methods[-1]) == ({}, "DELETE")
