"""The console, in headless Chromium."""

from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from saga_lab.stack.prerequisites import find_chromium
from tests.support.orders import ADDRESS, body
from tests.support.system import deployed

MARKUP = "<img src=x onerror=alert(1)></text></title><script>alert(2)</script>\"'{{7*7}}"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
async def site(infra, tmp_path_factory):
    async with (
        deployed(infra, tmp_path_factory.mktemp("console")) as system,
        async_playwright() as driver,
    ):
        await system.run_all()
        url = (await system.fleet.console()).url("console")
        browser = await driver.chromium.launch(executable_path=find_chromium(), args=QUIET)
        yield SimpleNamespace(system=system, url=url, browser=browser)
        await browser.close()


@pytest.fixture
async def page(site):
    """Signed in. It fails the test on a script's dialog or error, or a request to anywhere else."""
    context = await site.browser.new_context(base_url=site.url)
    page, trouble = await context.new_page(), []
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda sent: sent.url.startswith(site.url) or trouble.append(sent.url))
    await page.goto("/")
    await page.get_by_label("Admin token").fill(site.system.env["SAGA_ADMIN_TOKEN"])
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("heading", name="Services")).to_be_visible()
    yield page
    await context.close()
    assert trouble == []


async def refused_label(system, **fields):
    order = body(
        await system.stocked(), ship_to=ADDRESS | {"postal_code": "UNDELIVERABLE"}, **fields
    )
    await system.client.place(order)
    await system.reaches("shipping", order["order_id"], "DISPATCH_FAILED")
    return order["order_id"]


async def test_every_page_needs_the_admin_token(site):
    weak = site.system.env["SAGA_API_TOKEN"]
    forged = {"Authorization": f"Bearer {weak}", "Cookie": "saga_console=99999999999.a.b"}
    async with aiohttp.ClientSession(site.url, headers=forged) as http:
        for path in ("/", "/orders", "/orders/x", "/attention", "/sandbox"):
            async with http.get(path) as reply:
                assert reply.status == 401
        for path in ("/sign-in", "/attention", "/sandbox"):
            async with http.post(path, data={"token": weak}) as reply:
                assert reply.status == 401


async def test_markup_in_an_order_stays_text_and_the_address_is_never_shown(site, page):
    system = site.system
    await system.client.place(body(MARKUP, order_id=f"sku/{MARKUP}"), 30)
    await refused_label(system, order_id=MARKUP, email="buyer@example.com")
    await page.goto("/orders")
    await expect(page.get_by_role("cell", name=f"out of stock: {MARKUP}")).to_be_visible()
    await page.get_by_label("Order id").fill(f"sku/{MARKUP}")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("row")).to_have_count(2)
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    contents = [await page.content()]
    await page.goto("/attention")
    contents.append(await page.content())
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_text("The card is charged")).to_be_visible()
    await expect(page.get_by_role("heading", name="ShipmentDispatched at shipping")).to_be_visible()
    for content in [*contents, await page.content()]:
        for leak in ('<img src="x"', "<script>alert", "Example Street", "buyer@", "UNDELIVERABLE"):
            assert leak not in content


async def test_an_escalation_is_rehearsed_and_then_resolved(site, page):
    order_id = await refused_label(site.system)

    async def retry(is_dry_run):
        await page.goto("/attention")
        item = page.locator("details", has_text=order_id)
        await item.get_by_text("Actions").click()
        for name, value in ADDRESS.items():
            await item.get_by_label(name, exact=True).fill(value)
        await item.get_by_label("Dry run").first.set_checked(is_dry_run)
        await item.get_by_role("button", name="Retry").click()
        await expect(page.get_by_role("status")).to_contain_text("status = REBOOKING")

    await retry(is_dry_run=True)
    assert await site.system.status("shipping", order_id) == "DISPATCH_FAILED"
    await retry(is_dry_run=False)
    assert (await site.system.client.order(order_id, 30))["saga"] == "COMPLETED"


async def test_a_form_on_another_port_of_the_same_host_cannot_act(site, page):
    order_id = await refused_label(site.system)
    fields = {"id": f"shipping:{order_id}", "verb": "abandon"}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())

    async def other_site(_):
        form = (
            f'<form method="post" action="{site.url}/attention">{inputs}<button>Go</button></form>'
        )
        return web.Response(text=form, content_type="text/html")

    (app := web.Application()).router.add_get("/", other_site)
    async with TestServer(app) as other:
        tab = await page.context.new_page()
        await tab.goto(str(other.make_url("/")))
        await tab.get_by_role("button").click()
        await expect(tab.get_by_text("Another site cannot act")).to_be_visible()
        await tab.close()
    assert (
        await page.request.post("/attention", form=fields)
    ).status == 403  # a cookie, and no key
    assert await site.system.status("shipping", order_id) == "DISPATCH_FAILED"


async def test_an_order_and_a_scenario_can_be_watched(page):
    await page.get_by_role("link", name="Sandbox").click()
    await page.get_by_label("Card").select_option("pm_capture_slow")
    await page.get_by_role("button", name="Place it and watch").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("completed", timeout=30_000)
    await expect(page.get_by_text("PaymentCaptured · pivot")).to_be_visible()

    await page.goto("/sandbox")
    await page.get_by_role("row", name="Antarctica").get_by_role("button").click()
    await expect(page.get_by_text("↩ OrderCancelled")).to_be_visible(timeout=30_000)
    await page.goto("/sandbox")
    await expect(page.get_by_text("as expected")).to_be_visible(timeout=30_000)
    await page.goto("/")
    await expect(page.locator(".box:not(.unused)", has_text="CourierUnavailable")).to_be_visible(
        timeout=30_000
    )


async def test_orders_are_filtered_and_paged(site, page):
    for number in range(60):
        await site.system.client.place(body("none", order_id=f"page-{number:02}"))
    await site.system.client.order("page-59", 30)
    for query in ("show=CANCELLED", "q=page-"):
        await page.goto(f"/orders?{query}")
        first = await page.get_by_role("link", name="page-").all_inner_texts()
        await page.get_by_role("link", name="Next page").click()
        await expect(page.get_by_role("link", name="page-")).to_have_count(10)
        assert len({*first, *await page.get_by_role("link", name="page-").all_inner_texts()}) == 60
    await page.goto("/orders?show=CONFIRMED")
    await expect(page.get_by_role("link", name="page-")).to_have_count(0)
    assert (await page.goto("/orders/%00")).status == 404
