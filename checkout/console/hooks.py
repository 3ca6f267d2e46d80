"""What the console's pages show of an order, and ask about a refused label."""

from collections.abc import Mapping, Sequence

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from checkout.console import sandbox
from checkout.money import money
from events import Address, ShipmentDispatched
from saga_ops.client import Json, escape
from saga_ops.console.hooks import ConsoleHooks, Inputs, Site
from saga_ops.diagnosis.status import Status
from saga_ops.parked.items import Item
from saga_ops.plans import Record

_ADDRESS_FIELDS = {name: name for name in Address.model_fields}


class Hooks(ConsoleHooks):
    templates = __package__
    columns, headings = "amount_minor, currency", ("Amount",)
    buttons = {"abandon": "Abandon and refund"}  # noqa: RUF012

    def cells(self, row: Record) -> Sequence[str]:
        return [money(row["amount_minor"], row["currency"])]

    def inputs(self, item: Item, verb: str) -> Inputs | None:
        if item.remedy.done_by_hand is not ShipmentDispatched:
            return Inputs({}) if item.service == "payment" else None  # its row has the amount
        if verb == "retry":
            return Inputs(_ADDRESS_FIELDS, "With a corrected address, if need be")
        return Inputs({"tracking_code": "Tracking code"}) if verb == "done" else None

    def read_inputs(self, form: Mapping[str, str]) -> Json:
        fields: Json = {"tracking_code": form["tracking_code"]} if "tracking_code" in form else {}
        if address := {name: form[name] for name in _ADDRESS_FIELDS if name in form}:
            fields["ship_to"] = {"postal_code": ""} | address
        return fields

    def links(self, status: Status) -> Mapping[str, str]:
        providers = {status.services[name].vitals.provider for name in ("payment", "shipping")}
        return {"sandbox": "Sandbox"} if providers == {"sandbox"} else {}

    def add_pages(self, site: Site) -> None:
        playground = sandbox.Sandbox(site.env, site.client)

        @site.app.get("/sandbox")
        async def show_sandbox(request: Request) -> Response:
            site.sessions.require(request)
            return await site.page(request, "sandbox", sandbox=playground, choices=sandbox)

        @site.app.post("/sandbox")
        async def try_out(request: Request) -> Response:
            form = await site.sessions.form(request)
            placed = await (
                playground.start(form["scenario"]) if "scenario" in form else playground.place(form)
            )
            return RedirectResponse(f"/orders/{escape(placed)}" if placed else "/sandbox", 303)
