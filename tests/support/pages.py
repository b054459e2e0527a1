"""Use a hub's pages in a browser."""

# In milliseconds.
PATIENCE = 30_000
LAB_LOADS = 60_000  # JupyterLab takes a browser some ten seconds of CPU


def log_in(browser, hub, user, landing=None, **context):
    """A page in a browser profile of its own, just after logging in."""
    page = browser.new_context(**context).new_page()
    page.set_default_timeout(PATIENCE)
    page.goto(f"{hub.url}/hub/login" + (f"?next=/hub/{landing}" if landing else ""))
    page.get_by_label("Username").fill(user)
    page.get_by_label("Password").fill(hub.password)
    page.get_by_label("Password").press("Enter")
    page.wait_for_url(lambda url: "/hub/login" not in url)
    return page


def visiting(browser, hub):
    """For a fixture that opens the GPU page, which must then run no stray script, and ask no other host."""
    pages, troubles = [], []

    def opened(user, **context):
        pages.append(page := log_in(browser, hub, user, landing="home", **context))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog))
        page.on("request", lambda sent: hub.url in sent.url or troubles.append(sent.url))
        if not page.get_by_role("link", name="GPUs").is_visible():
            page.get_by_role("button", name="Toggle navigation").click()
        page.get_by_role("link", name="GPUs").click()
        return page

    yield opened
    for page in pages:
        assert page.locator("main img, main b").count() == 0
        page.context.close()
    assert not troubles


def part(page, name):
    return page.get_by_role("region", name=name, exact=True)
