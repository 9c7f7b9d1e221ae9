"""What `task schemathesis` must know of the two APIs, and an OpenAPI file cannot say."""

import json
import os
import pathlib
import re
from urllib.parse import unquote

import requests
import schemathesis
from hypothesis import strategies as st
from schemathesis.core.failures import ServerError
from schemathesis.openapi.checks import RejectedPositiveData

stack = json.loads(pathlib.Path(os.environ["FRESHET_DIR"], "stack.json").read_text())
orders = stack["commandUrl"] + "/v1/orders"
line = {"sku": "mug", "name": "Mug", "quantity": 1, "unitPrice": 850}
order = {"customerId": "0", "currency": "GBP", "lines": [line]}
requests.post(orders, json=order | {"orderId": "0"})  # the id that is generated most often
placed = requests.post(orders, json=order).json()
deleted = requests.delete(f"{orders}/{placed['orderId']}").json()
page = requests.get(stack["queryUrl"] + "/v1/orders", params={"limit": 1, "token": deleted["token"]}).json()

# Opaque values come from the APIs themselves.
schemathesis.openapi.format("consistency-tokens", st.lists(st.sampled_from([placed["token"], deleted["token"]]), min_size=1, max_size=3).map(",".join))
schemathesis.openapi.format("cursor", st.just(page["nextCursor"]))

# The rules that span two values, or two requests.
REFUSALS = re.compile(
    "total past|must not be before from|whole days only|years 1 to 9999|was used for a different request"
)


@schemathesis.hook
def before_call(ctx, case, kwargs):
    """Only the stream of a deleted order ends, so it stands in for any valid id."""
    if case.path.endswith("/watch") and re.fullmatch("[^\0]{1,1000}", unquote(str(case.path_parameters.get("id", "")))):
        case.path_parameters["id"] = deleted["orderId"]


@schemathesis.hook
def filter_failure(ctx, failure, case, response):
    if not isinstance(failure, (ServerError, RejectedPositiveData)) or response.headers.get("content-type") != ["application/problem+json"]:
        return True
    problem = response.json()
    # Max-Staleness asks for its 503, and If-Match for its 412.
    asked_for = problem["type"] in ("urn:freshet:problem:too-stale", "urn:freshet:problem:stale-version")
    return not (asked_for or problem["status"] == 422 and REFUSALS.search(problem["detail"]))
