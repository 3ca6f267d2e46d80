"""An address as a request may give it."""

from typing import Annotated

import pycountry
from pydantic import AfterValidator, Field

from events import Address
from saga_runtime.web.bodies import Body
from saga_runtime.web.texts import OptionalText, RequiredText

# Kosovo has no ISO code, and carriers use XK.
_COUNTRIES = frozenset(country.alpha_2 for country in pycountry.countries) | {"XK"}


def _country(code: str) -> str:
    if code not in _COUNTRIES:
        raise ValueError("must be a two-letter ISO 3166 code in capitals, such as US")
    return code


class NewAddress(Body, Address):
    name: RequiredText
    line1: RequiredText
    line2: OptionalText | None = None
    city: RequiredText
    state: OptionalText | None = None
    postal_code: OptionalText = Field(description="Empty where the country has none")
    country: Annotated[str, AfterValidator(_country)]
    phone: OptionalText | None = None
