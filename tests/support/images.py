"""Container images as `docker save` and `podman save` write them."""

import gzip
import hashlib
import io
import json
import tarfile


def tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size, header.mode = len(content), 0o755
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def digest(content):
    return hashlib.sha256(content).hexdigest()


def image_files(*layers, oci=False, architecture="amd64", os="linux", **defaults):
    """The archive's members. Each layer is a dict of files, and `defaults` are such as Cmd and WorkingDir."""
    tars = [tar(layer) for layer in layers]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest(one)}" for one in tars]}
    config = {"architecture": architecture, "os": os, "rootfs": rootfs, "config": defaults}
    config = json.dumps(config).encode()
    if not oci:
        blobs = {f"{digest(one)}/layer.tar": one for one in tars}
        names = [f"{digest(one)}/layer.tar" for one in tars]
        manifest = [{"Config": "config.json", "RepoTags": ["python:3.12"], "Layers": names}]
        return blobs | {"config.json": config, "manifest.json": json.dumps(manifest).encode()}
    packed = [gzip.compress(one, mtime=0) for one in tars]
    config_entry, *entries = ({"digest": f"sha256:{digest(one)}"} for one in (config, *packed))
    manifest = json.dumps({"config": config_entry, "layers": entries}).encode()
    index = json.dumps({"manifests": [{"digest": f"sha256:{digest(manifest)}"}]}).encode()
    return {f"blobs/sha256/{digest(one)}": one for one in (config, manifest, *packed)} | {"index.json": index}
