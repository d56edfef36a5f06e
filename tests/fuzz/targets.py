"""The fuzzer's entry point, which `run` beside it starts."""

import importlib.util
import re
import sys
from pathlib import Path

import atheris


def load_instrumented_scanner(library):
    spec = importlib.util.spec_from_file_location("musterd_ext.request", library)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def main(target, library, corpus, *flags):
    load_instrumented_scanner(library)
    with atheris.instrument_imports(include=["musterd.boinc"]):
        from tests.boinc import checks, samples

    check, seeds = {
        "request": (checks.check_request, samples.requests()),
        "upload": (checks.check_upload, samples.uploads()),
    }[target]
    for number, seed in enumerate(seeds):
        Path(corpus, f"seed{number}").write_bytes(seed)
    words = {*samples.PIECES, *re.findall(rb"</?\w+>", b"".join(seeds))}
    dictionary = Path(f"{corpus}.dict")
    dictionary.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words))

    def test_one_input(data):
        check(data)

    atheris.Setup([sys.argv[0], corpus, f"-dict={dictionary}", *flags], test_one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
