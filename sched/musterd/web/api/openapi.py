"""Describes the API in OpenAPI 3.1, from the same structs that it reads and writes."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from musterd.model.api import JSON_LINES, KEY_HEADER, PREFIX, Problem, Submission, WorkCommand
from musterd.web.api.calls import Endpoint


def describe(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    bodies = [kind for one in endpoints for kind in (one.returns, one.body) if kind and kind is not bytes]
    _, schemas = msgspec.json.schema_components(
        [Problem, *bodies], ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        path = PREFIX + re.sub(r":[^}]*", "", endpoint.path)
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint)
    return {
        "openapi": "3.1.0",
        "info": {"title": "musterd", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(kind: type) -> dict[str, Any]:
    if kind is bytes:
        return {"application/octet-stream": {}}
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{kind.__name__}"}}}


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "string" if name == "name" else "integer"},
        }
        for name in re.findall(r"{(\w+)", endpoint.path)
    ]
    if endpoint.query:
        fields = msgspec.json.schema(endpoint.query)["$defs"][endpoint.query.__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success.", "content": _content(endpoint.returns)},
            "default": {"description": "A refusal or a failure.", "content": _content(Problem)},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": _content(endpoint.body)}
    if endpoint.body in (Submission, WorkCommand):
        operation["requestBody"]["content"][JSON_LINES] = {"schema": {"type": "string"}}
        parameters.append(
            {"name": KEY_HEADER, "in": "header", "schema": {"type": "string", "maxLength": 200}}
        )
    return operation
