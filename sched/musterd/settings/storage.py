"""Where inputs, programs and outputs are kept."""

import re

from msgspec import Struct


class StorageSettings(Struct, frozen=True, kw_only=True):
    storage: str = "files"  # A folder, relative to the project's, or `s3://BUCKET` or `s3://BUCKET/PREFIX`.
    s3_endpoint: str = ""  # A service other than Amazon's, such as `https://storage.example.org`.
    s3_region: str = ""  # The bucket's region. Without it, `AWS_REGION` or `us-east-1`.
    s3_access_key_id: str = ""  # Without it, `AWS_ACCESS_KEY_ID`. It must allow read, write, list and delete.
    s3_secret_access_key: str = ""  # Without it, `AWS_SECRET_ACCESS_KEY`.
    s3_instance_credentials: bool = False  # With no key, use the role of the cloud instance or container.

    def __post_init__(self) -> None:
        if not re.fullmatch(
            r"s3://[\w.-]+(/[\w-][\w.-]*)*/?|(?!\w+://|(?i:s3):)[^\0]+", self.storage, re.ASCII
        ):
            raise ValueError("it must be a folder, or a bucket such as s3://name or s3://name/prefix")
        if not re.fullmatch(r"(https?://[\w.:\[\]-]+(/[\w./-]*)?)?", self.s3_endpoint, re.ASCII):
            raise ValueError("it must be an address such as https://storage.example.org, with no password")
        if not re.fullmatch(r"[!-~]*", self.s3_region + self.s3_access_key_id + self.s3_secret_access_key):
            raise ValueError("it must be ASCII text without spaces")

    @property
    def in_bucket(self) -> bool:
        return self.storage.startswith("s3://")
