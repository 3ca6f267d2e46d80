"""A query parameter that a route lacks is refused, as ignoring a filter would show too much."""

from collections import Counter

from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection


def refuse_unknown_parameters(request: HTTPConnection) -> None:
    route = request.scope.get("route")  # an express route has none, and takes no parameter
    known = [field.alias for field in route.dependant.query_params] if route else []
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known or count > 1:
            takes = f"this route takes {', '.join(known) or 'none'}"
            fault = "is given twice" if name in known else f"no such parameter; {takes}"
            raise RequestValidationError([{"loc": ("query", name), "msg": fault}])
