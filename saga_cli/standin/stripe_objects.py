"""How Stripe keeps its objects, and lists them: newest first, a page at a time."""

import secrets
import time
from bisect import bisect_left
from operator import itemgetter

from saga_cli.standin.exchange import ApiError, Json


class Collection(dict[str, Json]):
    """Objects by id. Ids sort by age, so that a page is found at once."""

    def __init__(self, prefix: str, kind: str) -> None:
        self._prefix, self._kind = prefix, kind
        self._in_order: list[Json] = []

    def add(self, **fields: object) -> Json:
        new_id = f"{self._prefix}_{len(self):08d}{secrets.token_hex(6)}"
        self[new_id] = {"id": new_id, "object": self._kind, "created": int(time.time()), **fields}
        self._in_order.append(self[new_id])
        return self[new_id]

    def __missing__(self, key: str) -> Json:
        raise ApiError(404, type="invalid_request_error", code="resource_missing", param="id")

    def page(self, params: Json, among: list[Json] | None = None) -> Json:
        listed = self._in_order if among is None else among
        after = params.get("starting_after")
        end = bisect_left(listed, self[after]["id"], key=itemgetter("id")) if after else len(listed)
        start = max(end - min(int(params.get("limit", 10)), 100), 0)
        return {"object": "list", "data": listed[start:end][::-1], "has_more": start > 0}
