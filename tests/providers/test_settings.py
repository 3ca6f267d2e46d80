"""A provider that is set up by halves stops start-up."""

import sys

import pytest

from payment_svc import service as payment
from saga_runtime.errors import UserError
from shipping_svc import service as shipping


@pytest.mark.parametrize(
    ("service", "change", "message"),
    [
        (payment, {"SAGA_PAYMENT_PROVIDER": ""}, "set SAGA_PAYMENT_PROVIDER=stripe"),
        (payment, {"SAGA_PAYMENT_PROVIDER": "sandbox"}, "SAGA_STRIPE_API_KEY is set"),
        (payment, {"SAGA_PAYMENT_PROVIDER": "strip"}, "must be sandbox or stripe"),
        (payment, {"SAGA_STRIPE_API_KEY": ""}, "SAGA_STRIPE_API_KEY is not set.*providers.md"),
        (payment, {"SAGA_STRIPE_API_KEY": "pk_test_1"}, "publishable"),
        (payment, {"SAGA_STRIPE_API_KEY": "sk_test_1\n"}, "no API key has"),
        (payment, {"SAGA_STRIPE_API_BASE": "127.0.0.1:1"}, "must start with https"),
        (shipping, {"SAGA_SHIPPING_PROVIDER": ""}, "set SAGA_SHIPPING_PROVIDER=easypost"),
        (shipping, {"SAGA_EASYPOST_SERVICES": "Priority"}, "SAGA_EASYPOST_SERVICES"),
        (shipping, {"SAGA_EASYPOST_FROM_CITY": ""}, "SAGA_EASYPOST_FROM_CITY is not set"),
        (shipping, {"SAGA_EASYPOST_CUSTOMS_SIGNER": ""}, "CUSTOMS_SIGNER is not set"),
        (shipping, {"SAGA_EASYPOST_CUSTOMS_LIMITS": "2500"}, "SAGA_EASYPOST_CUSTOMS_LIMITS"),
    ],
)
async def test_a_bad_setting_is_named(providers, service, change, message):
    with pytest.raises(UserError, match=message):
        service.build(providers.env | change)


@pytest.mark.parametrize(("service", "extra"), [(payment, "stripe"), (shipping, "easypost")])
async def test_a_missing_extra_says_what_to_install(providers, monkeypatch, service, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(UserError, match=rf"pip install 'saga-checkout\[{extra}\]'"):
        service.build(providers.env)
