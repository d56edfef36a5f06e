"""Downloads the files of new tasks and uploads their outputs, and checks both."""

import hashlib
import re
from collections.abc import Callable, Generator
from typing import TypeAlias

from musterd.synthetic.load.address import Address
from musterd.synthetic.load.network import Exchange, Network
from musterd.synthetic.load.tally import Tally
from musterd.synthetic.markup import elements
from musterd.synthetic.offers import Output, md5_of
from musterd.synthetic.replies import FileInfo

_ASK_SIZE_FROM = 8192
"""The client sends a smaller file without asking how much of it the server has."""
_OPENING = "<data_server_request>\n" + elements(
    4, core_client_major_version=8, core_client_minor_version=0, core_client_release=2
)


class _Step(Exchange):
    then: Callable[[], None]

    def finished(self, error: str) -> None:
        self.error = error
        self.then()


class _Download(_Step):
    def __init__(self, address: Address) -> None:
        super().__init__(address, None)
        self.digest = hashlib.md5(usedforsecurity=False)

    def keep(self, data: bytes) -> None:
        self.digest.update(data)


Script: TypeAlias = Generator[_Step, None, None]


class Transfers:
    def __init__(self, network: Network, tally: Callable[[], Tally]) -> None:
        self._network, self._tally = network, tally

    def run(
        self, downloads: list[FileInfo], uploads: list[tuple[FileInfo, Output]], done: Callable[[], None]
    ) -> None:
        """Moves the files one after another, then calls `done`."""

        def script() -> Script:
            for file in downloads:
                yield from self._download(file)
            for file, output in uploads:
                yield from self._upload(file, output)

        def proceed() -> None:
            if step := next(steps, None):
                step.then = proceed
                self._network.start(step)
            else:
                done()

        steps = script()
        proceed()

    def _download(self, file: FileInfo) -> Script:
        if not file.download_url:
            return self._fail("download: the file has no URL")
        step = _Download(self._network.addresses.locate(file.download_url))
        yield step
        if step.error:
            return self._fail(f"download: {step.error}")
        if file.nbytes and step.size != file.nbytes:
            return self._fail("download: wrong size")
        if file.md5_cksum and step.digest.hexdigest() != file.md5_cksum:
            return self._fail("download: wrong MD5")
        counts = self._tally().counts
        counts.downloads += 1
        counts.download_bytes += step.size
        return None

    def _upload(self, file: FileInfo, output: Output) -> Script:
        if not file.upload_url:
            return self._fail("upload: the file has no URL")
        address = self._network.addresses.locate(file.upload_url)
        bodies = [[_upload_head(file, output), *output.chunks()]]
        if output.nbytes >= _ASK_SIZE_FROM:
            query = f"{_OPENING}{elements(4, get_file_size=file.name)}</data_server_request>\n"
            bodies.insert(0, [query.encode()])
        else:
            bodies = [[b"".join(bodies[0])]]
        for body in bodies:
            step = _Step(address, body)
            yield step
            if problem := step.error or _upload_problem(step.body):
                return self._fail(f"upload: {problem}")
        counts = self._tally().counts
        counts.uploads += 1
        counts.upload_bytes += output.nbytes
        return None

    def _fail(self, note: str) -> None:
        self._tally().counts.errors += 1
        self._tally().note(f"error: {note}")


def _upload_head(file: FileInfo, output: Output) -> bytes:
    signature = f"\n{file.xml_signature}"
    described = elements(0, name=file.name, xml_signature=signature, max_nbytes=int(file.max_nbytes))
    content = elements(0, nbytes=output.nbytes, md5_cksum=md5_of(output), offset=0)
    return f"{_OPENING}<file_upload>\n<file_info>\n{described}</file_info>\n{content}<data>\n".encode()


def _upload_problem(reply: bytes) -> str:
    if re.search(rb"<status>\s*0\s*</status>", reply):
        return ""
    message = re.search(rb"<message>([^<]*)", reply)
    return message[1].decode(errors="replace") if message else "refused"
