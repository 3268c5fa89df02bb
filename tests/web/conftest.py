import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import need_program, new_home, scratch_folder
from tests.web.server import serving

expect.set_options(timeout=30_000)

# Were any of this taken for markup, it would change the title or add a <u>.
MARKUP = "<u>x<img src=x onerror=\"document.title='run'\">'&amp;"
ODD_NAME = f"{MARKUP} ?#%2F\\é"
CODES = "\x1b[31m\x07\u202e"
HIDDEN = ("hunter2-env", "hunter2-secret", "hunter2-ping", "hunter2-url", "hunter2-stdin")


@pytest.fixture(scope="session")
def site():
    """A daemon with a job in each kind of trouble. Tests may add jobs, under names of their own."""
    with scratch_folder() as folder, new_home(folder / "home", is_shared=True) as home:
        (folder / "password").write_text("hunter2-secret")
        home.write_job("backup", command="echo saved", schedule="30 2 1 1 *", timezone="Asia/Tokyo")
        home.write_job("report", command="echo reading; echo no such table >&2; exit 3")
        home.write_job("stale", command="true", expect_success_within="1s")
        home.write_job("typo", comand="true")
        home.write_job("off", command="true", enabled=False)
        home.write_job(
            ODD_NAME,
            command=["sh", "-c", 'echo "$0"; exit 1', MARKUP + CODES],
            description=MARKUP + CODES,
        )
        home.write_job(
            "private",
            command='echo "$PASSWORD" # https://me:hunter2-url@example.org',
            env={"KEY": "hunter2-env"},
            secrets={"PASSWORD": str(folder / "password")},
            ping="https://ping.invalid/hunter2-ping",
            stdin="hunter2-stdin",
            enabled=False,
        )
        home.write_job("masked", command='echo "$P"', secrets={"P": str(folder / "password")})
        home.start()
        home.run_of = {job: home.ask("trigger", job=job) for job in ("backup", "report", "masked")}
        home.run_of[ODD_NAME] = home.enqueue(ODD_NAME, {MARKUP: MARKUP + CODES}, key=MARKUP)
        for run in home.run_of.values():
            home.result(run)
        home.ask("pause", job=ODD_NAME, reason=MARKUP + CODES)
        yield home


@pytest.fixture(scope="session")
def web(site):
    with serving(site, "--allow-control", "--allow-host", "Jobs.example.org") as server:
        yield server


@pytest.fixture(scope="session")
def read_only(site):
    with serving(site) as server:
        yield server


@pytest.fixture
def add_job(site):
    def add(name, **keys):
        site.write_job(name, **keys)
        site.ask("reload")
        return name

    return add


@pytest.fixture(scope="module")
def browser():
    need_program("chromium", "chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, web):
    """Logged in, by keyboard. No page may break its own policy or ask another site for anything."""
    with browser.new_context(base_url=web.url) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("console", lambda note: "Policy" in note.text and problems.append(note.text))
        page.on("request", lambda asked: asked.url.startswith(web.url) or problems.append(asked))
        page.goto("/")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.insert_text(web.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
        yield page
        assert not problems


@pytest.fixture(params=["light-desktop", "dark-320-slow"])
def each_look(request, page):
    """`page` in two looks that differ in colours, width and latency.

    The page that the test ends on must not scroll sideways; `assert_fits` checks others.
    """
    if request.param == "dark-320-slow":
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 320, "height": 700})
        network = page.context.new_cdp_session(page)
        network.send("Network.enable")
        network.send(
            "Network.emulateNetworkConditions",
            {"offline": False, "latency": 100, "downloadThroughput": -1, "uploadThroughput": -1},
        )
    yield page
    assert_fits(page)


def assert_fits(page):
    page.wait_for_load_state()
    too_wide = page.locator("html").evaluate("html => html.scrollWidth - html.clientWidth")
    assert too_wide == 0, f"{page.url} scrolls sideways"


# About how many controls lie between the focus and this one. Only 0 is exact.
_TABS_AWAY = """control => {
    const all = [...document.querySelectorAll("a[href], button:enabled, input:enabled")]
        .filter(it => it.tabIndex >= 0 && it.checkVisibility());
    const [from, to] = [all.indexOf(document.activeElement), all.indexOf(control)];
    if (control === document.activeElement) return 0;
    return from < 0 || to < 0 ? 1 : to > from ? to - from : all.length - from;
}"""


def tab_to(control):
    """Press Tab until the control has the focus, which shows that a keyboard can reach it."""
    expect(control).to_be_visible()
    control.page.wait_for_load_state()
    for _ in range(300):
        if not (distance := control.evaluate(_TABS_AWAY)):
            return
        for _ in range(max(1, distance // 2)):  # to look after each one is slow
            control.page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {control}")


def press(control):
    """Use a link, a button or a summary by keyboard alone."""
    tab_to(control)
    control.page.keyboard.press("Enter")


def type_into(field, text):
    """Replace a field's text by keyboard alone."""
    tab_to(field)
    field.page.keyboard.press("Control+A")
    field.page.keyboard.press("Delete")
    field.page.keyboard.insert_text(text)
