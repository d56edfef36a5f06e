"""The routes of BOINC's remote job submission."""

from aiohttp import web

from musterd.web.portals import files, following, submitting
from musterd.web.portals.calls import handler
from musterd.web.portals.outputs import get_output

_submit = handler(
    {
        "create_batch": submitting.create_batch,
        "submit_batch": submitting.submit_batch,
        "estimate_batch": submitting.estimate_batch,
        "get_templates": submitting.get_templates,
        "abort_batch": submitting.abort_batch,
        "abort_jobs": submitting.abort_jobs,
        "retire_batch": submitting.retire_batch,
        "set_expire_time": submitting.set_expire_time,
        "query_batches": following.query_batches,
        "query_batch": following.query_batch,
        "query_batch2": following.query_batch2,
        "query_job": following.query_job,
        "query_completed_job": following.query_completed_job,
    }
)
_files = handler({"query_files": files.query_files, "upload_files": files.upload_files})

routes = web.RouteTableDef()
for _start in "/", "//":  # some of BOINC's bindings add a slash to a master URL that ends with one
    routes.post(f"{_start}submit_rpc_handler.php")(_submit)
    routes.post(f"{_start}job_file.php")(_files)
    routes.get(f"{_start}get_output.php", allow_head=False)(get_output)
