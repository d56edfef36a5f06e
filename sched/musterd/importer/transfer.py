"""Copies programs, inputs and outputs from BOINC's folders into our storage."""

import hashlib
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from musterd.boinc.signing import normalise_signature
from musterd.errors import MusterdError
from musterd.files.store import FileStore, OutputKey
from musterd.importer import documents
from musterd.importer.config import Config
from musterd.importer.report import Report
from musterd.model.jobs import InputFile
from musterd.model.limits import is_file_name

_REMEMBERED_FILES = 100_000


class Transfer:
    """Without a store it only looks at the files."""

    def __init__(self, config: Config, store: FileStore | None, report: Report) -> None:
        self._store, self._report, self._fanout = store, report, config.fanout
        self._downloads = config.folder_of("download_dir", "download")
        self._uploads = config.folder_of("upload_dir", "upload")
        self._download_path = urlsplit(config.text("download_url")).path.rstrip("/") + "/"
        self._known: dict[tuple[str, bool], InputFile | None] = {}
        self._stored_names: dict[str, str] = {}
        self._permanent: set[str] = set()

    def inputs(self, xml: str, *, is_program: bool = False) -> tuple[InputFile, ...]:
        return tuple(self._input(reference, info, is_program) for reference, info in documents.files(xml))

    def take_downloads(self) -> tuple[dict[str, str], set[str]]:
        """Since the last call: our name for each old one, and those of ours that stay for good."""
        taken = self._stored_names, self._permanent
        self._stored_names, self._permanent = {}, set()
        return taken

    def output(self, name: str, key: OutputKey) -> int | None:
        """Its size, if it has been uploaded."""
        if (path := find_file(self._uploads, self._fanout, name)) is None:
            return None
        self._report.imported["uploaded outputs"] += 1
        nbytes = path.stat().st_size
        if self._store:
            self._store.import_output(key, path)
        return nbytes

    def _input(self, reference: str, info: str, is_program: bool) -> InputFile:
        name, signature = documents.value(reference, "file_name"), documents.value(info, "file_signature")
        file = InputFile(
            name=name,
            open_name=documents.value(reference, "open_name"),
            nbytes=documents.size(info, "nbytes"),
            md5=documents.value(info, "md5_cksum").lower(),
            copy=documents.flag(reference, "copy_file"),
            sticky=documents.flag(info, "sticky"),
            executable=documents.flag(info, "executable"),
            main_program=documents.flag(reference, "main_program"),
            signature=signature and normalise_signature(signature),
            urls=tuple(url.replace("&amp;", "&") for url in documents.blocks(info, "url")),
        )
        # Hosts hold these under their old names, and programs may look for them by those.
        keeps_name = (is_program or file.sticky or not file.open_name) and is_file_name(name)
        stored = self._download(name, file.urls, keeps_name or is_program)
        if documents.blocks(info, "gzipped_url"):
            self._download(f"{name}.gz", tuple(documents.blocks(info, "gzipped_url")), False)
        if stored is None:
            if not (file.md5 and file.urls):
                raise MusterdError(f"its file {name} is not in {self._downloads}")
            return file if is_file_name(name) else replace(file, name=f"jf_{file.md5}")
        if file.md5 not in ("", stored.md5):
            raise MusterdError(f"its file {name} does not have the MD5 that the database gives")
        file = replace(file, nbytes=stored.nbytes, md5=stored.md5)
        return file if keeps_name else replace(file, name=stored.name, urls=())

    def _download(self, name: str, urls: tuple[str, ...], is_permanent: bool) -> InputFile | None:
        if (name, is_permanent) not in self._known:
            if len(self._known) >= _REMEMBERED_FILES:
                self._known.clear()
            paths = (unquote(urlsplit(url).path) for url in urls)
            below = [p.removeprefix(self._download_path) for p in paths if p.startswith(self._download_path)]
            stored = None
            if path := find_file(self._downloads, self._fanout, name, *below):
                stored = self._add(path, is_permanent)
                self._stored_names |= dict.fromkeys([name, *(Path(each).name for each in below)], stored.name)
                if is_permanent:
                    self._permanent.add(stored.name)
                self._report.imported["programs and inputs"] += 1
            elif below:
                self._report.leave_row("file", name, f"it is not in {self._downloads}")
            self._known[name, is_permanent] = stored
        return self._known[name, is_permanent]

    def _add(self, path: Path, is_permanent: bool) -> InputFile:
        with path.open("rb") as source:
            if self._store is None:
                md5 = hashlib.file_digest(source, "md5").hexdigest()
                return InputFile(name=md5, nbytes=path.stat().st_size, md5=md5)
            return (self._store.add_program if is_permanent else self._store.add_input)(source, path.name)


def find_file(root: Path, fanout: int, name: str, *other_paths: str) -> Path | None:
    """In BOINC's download or upload folder."""
    candidates = [*other_paths, name]
    if fanout:
        folder = int(hashlib.md5(name.encode()).hexdigest()[1:8], 16) % fanout
        candidates.insert(0, f"{folder:x}/{name}")
    inside = (
        root / candidate
        for candidate in candidates
        if not candidate.startswith("/") and ".." not in candidate.split("/")
    )
    return next(filter(Path.is_file, inside), None)
