"""What EasyPost needs to know that an order does not say."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from saga_runtime.providers.settings import ApiSettings, ProviderSettings

Country = Annotated[str, Field(pattern=r"^[A-Z]{2}$")]


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _by_currency(text: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in _listed(text))
    return {currency.strip().upper(): limit.strip() for currency, _, limit in pairs}


class EasyPostSettings(ApiSettings):
    api_base: str = "https://api.easypost.com"
    requests_per_s: float = Field(20, ge=1)
    # Such as USPS/Priority. The first that is offered for an order is bought.
    services: Annotated[
        list[Annotated[str, Field(pattern=r"^[^/]+/.+$")]],
        Field(min_length=1),
        BeforeValidator(_listed),
    ]
    verify_address: bool = True


class Sender(ProviderSettings):
    name: str
    line1: str
    line2: str | None = None
    city: str
    state: str | None = None
    postal_code: str
    country: Country
    phone: str


class Parcel(ProviderSettings):
    length_cm: float = Field(gt=0)
    width_cm: float = Field(gt=0)
    height_cm: float = Field(gt=0)
    empty_g: int = Field(0, ge=0)
    item_g: int = Field(gt=0)  # for a line that gives no weight


class Customs(ProviderSettings):
    signer: str
    description: str = Field(max_length=255)
    tariff_number: str
    origin_country: Country
    eel_pfc: str = "NOEEI 30.37(a)"
    # Above these values, in major units, goods need an export filing of their own.
    limits: Annotated[dict[str, Decimal], BeforeValidator(_by_currency)] = Field(
        {"USD": Decimal(2500)}
    )
