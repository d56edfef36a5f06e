"""The archive: encrypted, erasure-coded files on volunteers' disks."""
