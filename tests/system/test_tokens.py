"""A token is replaced with no moment at which its holders are turned away."""

import aiohttp
import pytest
from fastapi import Request

from saga_ops.console.sessions import COOKIE, NotSignedInError, Sessions
from saga_runtime.errors import UserError
from saga_runtime.web.auth import Tokens
from tests.support.orders import body

OLD = {"SAGA_API_TOKEN": "old-api", "SAGA_ADMIN_TOKEN": "old-admin"}
NEW = {"SAGA_API_TOKEN": "new-api", "SAGA_ADMIN_TOKEN": "new-admin"}


def both(tokens, alternates):
    return tokens | {f"{name}_ALTERNATE": token for name, token in alternates.items()}


async def test_a_service_takes_old_and_new_tokens_each_for_its_own_routes(system):
    async def statuses(token):
        headers = {"Authorization": f"Bearer {token}"}
        async with (
            aiohttp.ClientSession(service.url("order"), headers=headers) as http,
            http.post("/orders", json=body("SKU")) as placed,
            http.post("/parked/1/retry", json={"operator": "test"}) as operated,
        ):
            return placed.status, operated.status

    service = await system.fleet.run("order", env=both(OLD, NEW))
    for tokens in (OLD, NEW):
        assert await statuses(tokens["SAGA_API_TOKEN"]) == (202, 403)
        assert await statuses(tokens["SAGA_ADMIN_TOKEN"]) == (202, 404)  # nothing is parked
    assert await statuses("other") == await statuses("") == (401, 401)


def console(env):
    return Sessions(Tokens.read(env))


def request(name, value):
    return Request({"type": "http", "headers": [(name.encode(), value.encode())]})


def test_a_console_session_lasts_on_any_replica_until_its_token_is_retired():
    during = [console(both(OLD, NEW)), console(both(NEW, OLD))]
    for kept, retired in ((OLD, NEW), (NEW, OLD)):
        token = kept["SAGA_ADMIN_TOKEN"]
        browser = request("cookie", f"{COOKIE}={during[0].sign_in(token)}")
        replicas = [*during, console(kept)]
        assert len({replica.form_key(browser) for replica in replicas}) == 1
        for signed_in in (browser, request("authorization", f"Bearer {token}")):
            for replica in replicas:
                replica.require(signed_in)
            with pytest.raises(NotSignedInError):
                console(retired).require(signed_in)
        assert during[0].sign_in(kept["SAGA_API_TOKEN"]) is None


@pytest.mark.parametrize("api", ["SAGA_API_TOKEN", "SAGA_API_TOKEN_ALTERNATE"])
@pytest.mark.parametrize("admin", ["SAGA_ADMIN_TOKEN", "SAGA_ADMIN_TOKEN_ALTERNATE"])
def test_no_api_token_may_be_an_admin_token(api, admin):
    with pytest.raises(UserError, match=f"^{admin}: must differ from {api}$"):
        Tokens.read(OLD | {api: "same", admin: "same"})
