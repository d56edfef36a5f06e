"""The routes of the HTTP JSON API. Each needs a token; their description does not."""

from functools import cache
from typing import Any

from aiohttp import web

from musterd.model import api, views
from musterd.model.routes import BatchesRequest
from musterd.steering.handlers import HANDLERS
from musterd.web.api import create_work, following, host_files, submitting
from musterd.web.api.calls import Endpoint, json_response, shared_endpoint
from musterd.web.api.openapi import describe

ENDPOINTS = (
    *(shared_endpoint(route, handler) for route, handler in HANDLERS.items()),
    Endpoint("POST", "/inputs", submitting.upload_input, api.Upload, body=bytes),
    Endpoint("POST", "/batches", submitting.submit_batch, views.BatchStatus, body=api.Submission),
    Endpoint("POST", "/work", create_work.create_work, api.CreatedWork, body=api.WorkCommand),
    Endpoint("GET", "/template", create_work.get_template, api.Template, query=api.TemplateQuery),
    Endpoint("GET", "/batches", following.list_batches, api.BatchPage, query=BatchesRequest),
    Endpoint("GET", "/batches/{batch}", following.get_batch, views.BatchStatus),
    Endpoint("GET", "/batches/{batch}/jobs", following.list_jobs, api.JobPage, query=api.JobQuery),
    Endpoint(
        "GET", "/batches/{batch}/results", following.list_results, api.ResultPage, query=api.ResultQuery
    ),
    Endpoint("POST", "/batches/{batch}/fetched", following.mark_fetched, api.Fetched, body=api.Fetched),
    Endpoint("POST", "/batches/{batch}/cancel", following.cancel_batch, api.Cancelled),
    Endpoint("GET", "/jobs/{job}", following.get_job, views.JobDetail),
    Endpoint("POST", "/jobs/{job}/cancel", following.cancel_job, api.Cancelled),
    Endpoint("GET", "/jobs/{job}/outputs/{name:.+}", following.get_output, bytes),
    Endpoint("GET", "/jobs/{job}/tasks/{replica}/outputs/{name:.+}", following.get_task_output, bytes),
    *host_files.ENDPOINTS,
)

routes = web.RouteTableDef()
for _endpoint in ENDPOINTS:
    routes.route(_endpoint.method, api.PREFIX + _endpoint.path)(_endpoint.serve)


@cache
def _description() -> dict[str, Any]:
    return describe(ENDPOINTS)


@routes.get(f"{api.PREFIX}/openapi.json")
async def get_description(request: web.Request) -> web.Response:
    return json_response(_description())
