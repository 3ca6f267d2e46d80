"""Tells what a stock file's columns hold, by the names that shop systems give them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from checkout.bulk.stock_cells import quoted
from saga_runtime.errors import UserError

HEADER_WITHIN_LINES = 100
# Patterns of plain names, best first. Two columns that match the same pattern are ambiguous.
SKU_NAMES = (
    "sku",
    r"(variant|seller|merchant|item|product|custom|m)?sku(code|id|number|no)?|customlabel(sku)?",
    r"(item|product|stock|article|part)(code|number|no)|(internal)?reference|artikelnummer",
)
QUANTITY_NAMES = (
    "onhand",
    r"(qty|quantity|stock|units)?onhand(current|qty|quantity)?",
    r"(variant)?(inventory|stock)(qty|quantity|level|count)?|qty|quantity|(units|qty|quantity)?"
    r"(instock|available)(qty|quantity|stock|noteditable)?|current(stock|quantity.*)"
    r"|onhandnew|afnfulfillablequantity|(lager)?bestand",
)
LOCATION_NAME = re.compile(
    r"(stock|inventory)?(location|warehouse|store|branch|outlet|depot|site|bin|shelf|lot|batch)"
    r"(name|code|id|number|location)?|sourcecode|fulfill?mentcent(er|re)(id)?|lager(ort)?"
)
# These say nothing of where stock is, so rows that differ only in them are one row, repeated.
DESCRIPTIVE_NAME = re.compile(
    r"(item|product|variant|listing)?(title|name|description|notes?|comments?|price|handle|id)"
    r"|(last)?(date|updated|modified)(at|on)?|"
)


class Choices(NamedTuple):
    """What the command's options name."""

    sku_column: str | None = None
    quantity_column: str | None = None
    location_column: str | None = None
    sheet: str | None = None


class Columns(NamedTuple):
    titles: Sequence[str]
    sku: int
    quantity: int
    new_quantity: int | None  # Shopify and Square export an empty one, for a new count
    locations: list[int]
    unknown: list[int]

    @classmethod
    def of(cls, titles: Sequence[str], choices: Choices) -> Self | None:
        """None if this row is not the header."""
        names = plain_names(titles)
        skus = _candidates(titles, choices.sku_column, SKU_NAMES)
        quantities = _candidates(titles, choices.quantity_column, QUANTITY_NAMES)
        if not skus or not quantities:
            return None
        sku = _only(skus, titles, "--sku-column")
        quantity = _only(quantities, titles, "--quantity-column")
        if sku == quantity:
            raise UserError(f"{quoted(titles[sku])} cannot be both the SKU and the quantity")
        renewed = names[quantity].replace("current", "new")
        has_new = not choices.quantity_column and renewed != names[quantity] and renewed in names
        new_quantity = names.index(renewed) if has_new else None

        others = [n for n in range(len(names)) if n not in (sku, quantity, new_quantity)]
        chosen = _candidates(titles, choices.location_column, ())
        if choices.location_column and not chosen:
            raise UserError(f"--location-column: there is no {quoted(choices.location_column)}")
        locations = [n for n in others if n in chosen or LOCATION_NAME.fullmatch(names[n])]
        unknown = [
            n for n in others if n not in locations and not DESCRIPTIVE_NAME.fullmatch(names[n])
        ]
        return cls(titles, sku, quantity, new_quantity, locations, unknown)

    def title(self, column: int) -> str:
        return quoted(self.titles[column].strip())

    def in_words(self) -> str:
        words = f"SKUs from {self.title(self.sku)}, levels from {self.title(self.quantity)}"
        if self.new_quantity is not None:
            words += f" or, where it is filled in, {self.title(self.new_quantity)}"
        if self.locations:
            words += f", summed over {' and '.join(map(self.title, self.locations))}"
        return words


def plain_names(titles: Iterable[str]) -> list[str]:
    """`On Hand`, `on-hand` and `ON_HAND` are one name. `In stock?` is not `In stock`."""
    return [re.sub(r"[\s_\ufeff().*:-]", "", title).casefold() for title in titles]


def no_header(choices: Choices, found: str) -> UserError:
    sku = quoted(choices.sku_column) if choices.sku_column else "sku"
    quantity = quoted(choices.quantity_column) if choices.quantity_column else "on_hand"
    return UserError(
        f"the file needs a header that names the columns {sku} and {quantity}: {found}. "
        "If they have other names, give those with --sku-column and --quantity-column"
    )


def _candidates(titles: Sequence[str], chosen: str | None, patterns: Sequence[str]) -> list[int]:
    if chosen:
        if exact := [n for n, title in enumerate(titles) if title.strip() == chosen]:
            return exact
        patterns = [re.escape(name) for name in plain_names([chosen]) if name]
    names = plain_names(titles)
    for pattern in patterns:
        if matching := [n for n, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return matching
    return []


def _only(candidates: list[int], titles: Sequence[str], option: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    names = list(dict.fromkeys(quoted(titles[n].strip()) for n in candidates))
    if len(names) == 1:
        raise UserError(f"the header has {names[0]} twice: rename one")
    raise UserError(f"the header has {' and '.join(names)}: choose one with {option}")
