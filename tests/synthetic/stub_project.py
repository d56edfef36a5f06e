"""A small BOINC server whose faults are planted by the test, and which counts what it does."""

import asyncio
import hashlib
import threading
from collections import Counter

from aiohttp import web

from musterd.boinc.request_parser import parse_request

INPUT = b"some input\n" * 100


class StubProject:
    """`faults` maps the name of a fault to the number of times that it is still to happen.

    Most faults spare a host's first call. `links` replaces the URLs that the project gives for its paths.
    """

    def __init__(self, tls=None, **faults):
        self.faults = Counter(faults)
        self.counts = Counter()
        self.requests = []
        self.uploads = {}
        self.stall = 0.0
        self.service_time = 0.0
        self.links = {}
        self.message = ""
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._turn = asyncio.Lock()

    def __enter__(self):
        app = web.Application()
        app.router.add_get("/", self._master)
        app.router.add_get("/blog", self._blog)
        app.router.add_route("*", "/moved", self._moved)
        app.router.add_post("/cgi", self._scheduler)
        app.router.add_get("/download/input", self._download)
        app.router.add_post("/file_upload_handler", self._upload)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        self._thread.start()
        self._run(self._runner.setup())
        site = web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=1024)
        self._run(site.start())
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/"
        return self

    def __exit__(self, *exception):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _link(self, path):
        return self.links.get(path, self.url + path)

    def _planted(self, fault):
        self.faults[fault] -= 1
        return self.faults[fault] >= 0

    async def _master(self, request):
        return web.Response(text=f"<html><!-- <scheduler>{self._link('cgi')}</scheduler> --></html>")

    async def _blog(self, request):
        return web.Response(text="<html>Nothing about BOINC</html>")

    async def _moved(self, request):
        await request.read()
        return web.Response(status=307, headers={"Location": self.links["moved"]})

    async def _download(self, request):
        self.counts["downloads"] += 1
        return web.Response(body=INPUT.upper() if self._planted("corrupt_download") else INPUT)

    async def _upload(self, request):
        head, data, content = (await request.content.read()).partition(b"<data>\n")
        status = -1 if data and self._planted("refused_upload") else 0
        if data and not status:
            self.uploads[head.split(b"<name>")[1].split(b"<")[0].decode()] = content
        return web.Response(text=f"<data_server_reply><status>{status}</status></data_server_reply>")

    async def _scheduler(self, http_request):
        request = parse_request(await http_request.read())
        self.requests.append(request)
        if request.authenticator == "wrong":
            return _reply("<message>Invalid key</message><request_delay>60</request_delay>")
        if request.hostid:
            async with self._turn:
                await asyncio.sleep(self.stall if self._planted("stall") else self.service_time)
            if self._planted("http_error"):
                return web.Response(status=500)
            if self._planted("cut_reply"):
                return web.Response(text="<scheduler_reply>\n<userid>1")
            if self._planted("down"):
                return _reply("<project_is_down/><request_delay>100</request_delay>")
        self.counts["rpcs"] += 1
        return _reply(self._serve(request))

    def _serve(self, request):
        text = "<userid>1</userid>" + (f"<message>{self.message}</message>" if self.message else "")
        if not request.hostid or self._planted("new_hostid"):
            self.counts["hosts"] += 1
            text += f"<hostid>{self.counts['hosts']}</hostid>"
        for report in request.reports:
            if not self._planted("missing_ack"):
                self.counts["acked"] += 1
                text += f"<result_ack><name>{report.name}</name></result_ack>"
        if self._planted("stray_ack"):
            text += "<result_ack><name>stranger</name></result_ack>"
        count = max(int(request.cpu_req_instances), request.cpu_req_secs > 0)
        return text + "".join(self._task(request) for _ in range(count))

    def _task(self, request):
        self.counts["tasks"] += 1
        planted = self._planted if request.hostid else lambda fault: False
        name = "job_1" if planted("duplicate") else f"job_{self.counts['tasks']}"
        platform, plan_class, coproc = request.platform_name, "", ""
        if planted("wrong_platform"):
            platform = "sparc-sun-solaris"
        elif planted("missing_gpu"):
            plan_class, coproc = "cuda", "<coproc><type>NVIDIA</type><count>1</count></coproc>"
        version = f"<platform>{platform}</platform><version_num>1</version_num>"
        version += f"<plan_class>{plan_class}</plan_class>"
        return f"""
            <file_info><name>input</name><url>{self._link("download/input")}</url>
              <nbytes>{len(INPUT)}</nbytes><md5_cksum>{hashlib.md5(INPUT).hexdigest()}</md5_cksum></file_info>
            <file_info><name>{name}_out</name><url>{self._link("file_upload_handler")}</url>
              <max_nbytes>1e9</max_nbytes></file_info>
            <app_version><app_name>app</app_name>{version}{coproc}</app_version>
            <workunit><name>{name}</name><app_name>app</app_name><rsc_fpops_est>1e13</rsc_fpops_est>
              <rsc_memory_bound>{1e15 if planted("too_big") else 1e8}</rsc_memory_bound>
              <file_ref><file_name>input</file_name></file_ref></workunit>
            <result><name>{name}_0</name><wu_name>{name}</wu_name>{version}
              <report_deadline>4000000000</report_deadline>
              <file_ref><file_name>{name}_out</file_name></file_ref></result>"""


def _reply(text):
    response = web.Response(text=f"<scheduler_reply>\n{text}\n</scheduler_reply>\n")
    response.enable_compression()
    return response
