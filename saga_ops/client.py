"""The services' HTTP API, as the commands and the console use it."""

from saga_runtime.web.calling import MAX_WAIT_S as MAX_WAIT_S
from saga_runtime.web.calling import Json as Json
from saga_runtime.web.calling import Problem as Problem
from saga_runtime.web.calling import ServiceClient
from saga_runtime.web.calling import WrongAnswerError as WrongAnswerError
from saga_runtime.web.calling import encode as encode
from saga_runtime.web.calling import escape as escape


class Client(ServiceClient):
    async def erase(self, service: str, which: Json) -> Json:
        return dict(await self.call(service, "POST", "/erasures", which, admin=True))

    async def health(self, service: str) -> Json:
        return dict(await self.call(service, "GET", "/healthz"))
