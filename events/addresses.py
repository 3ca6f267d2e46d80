"""An address as a request may give it."""

from functools import cache
from typing import Annotated, Self

import i18naddress
import pycountry
from pydantic import AfterValidator, Field, model_validator

from events import Address
from saga_runtime.web.bodies import Body, fault_in, one_of
from saga_runtime.web.texts import OptionalText, RequiredText

# Kosovo has no ISO code, and carriers use XK.
_COUNTRIES = frozenset(country.alpha_2 for country in pycountry.countries) | {"XK"}


def _country(code: str) -> str:
    if code not in _COUNTRIES:
        raise ValueError("must be a two-letter ISO 3166 code in capitals, such as US")
    return code


@cache
def _parts_needed_in(country: str) -> set[str]:
    return set(i18naddress.get_validation_rules({"country_code": country}).required_fields)


class NewAddress(Body):
    """The order of its fields is part of every stored fingerprint."""

    name: RequiredText
    line1: RequiredText
    line2: OptionalText | None = None
    city: OptionalText | None = Field(
        None, description="Not needed where the country has none", examples=["Exampleton"]
    )
    state: OptionalText | None = None
    postal_code: OptionalText | None = Field(None, description="The same, and it may be empty")
    country: Annotated[str, AfterValidator(_country), one_of(_COUNTRIES)]
    phone: OptionalText | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.city and self.city.strip()) and "city" in _parts_needed_in(self.country):
            raise fault_in("city", f"is needed in {self.country}")
        if self.postal_code is None and "postal_code" in _parts_needed_in(self.country):
            raise fault_in("postal_code", f"is needed in {self.country}")
        return self

    def as_address(self) -> Address:
        """Events have always had both fields, so what is missing is empty there."""
        filled = {"city": self.city or "", "postal_code": self.postal_code or ""}
        return Address(**vars(self) | filled)
