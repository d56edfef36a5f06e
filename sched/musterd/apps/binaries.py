"""What a program's header says: where it runs, and what must be installed there.

The libraries are imported on demand, so that adding a script stays quick.
"""

import re
from pathlib import Path, PurePosixPath

from msgspec import Struct

from musterd.apps.platforms import ANDROID, FREEBSD, LINUX, MACOS, WINDOWS, Machine
from musterd.errors import MusterdError

WINDOWS_SCRIPTS = (".bat", ".cmd", ".ps1")

_MACH_O = (
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xfe\xed\xfa\xce",
    b"\xca\xfe\xba\xbe",
    b"\xca\xfe\xba\xbf",
)
_ELF_PROCESSORS = {  # by machine, word size, and whether it is little-endian
    ("EM_X86_64", 64, True): "x86-64",
    ("EM_386", 32, True): "x86",
    ("EM_AARCH64", 64, True): "Arm64",
    ("EM_ARM", 32, True): "Arm",
    ("EM_PPC64", 64, True): "PowerPC64LE",
    ("EM_RISCV", 64, True): "RISC-V 64",
}
_PE_PROCESSORS = {0x8664: "x86-64", 0x14C: "x86", 0xAA64: "Arm64"}
_MACH_O_PROCESSORS = {0x1000007: "x86-64", 7: "x86", 0x100000C: "Arm64", 18: "PowerPC"}
_MH_EXECUTE = 2
_GLIBC = re.compile(r"GLIBC_(\d+)\.(\d+)")


class Binary(Struct, frozen=True, kw_only=True):
    machines: tuple[Machine, ...]
    """Several in a universal binary."""
    is_program: bool
    """Not a library or an object file."""
    libraries: tuple[str, ...] = ()
    is_static: bool = False
    glibc: tuple[int, ...] = ()
    """The oldest version that it runs with."""
    finds_own_libraries: bool = True
    """Whether the system looks beside the program."""


def read_binary(path: Path) -> Binary | None:
    """None for a script, or anything else that has no header of ELF, PE or Mach-O."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"\x7fELF"):
        read = _read_elf
    elif start.startswith(b"MZ") and b"\0" in start:
        read = _read_pe
    elif start.startswith(_MACH_O):
        read = _read_mach_o
    else:
        return None
    try:
        return read(path)
    except Exception:  # the libraries fail in many ways on what is cut short
        raise MusterdError(f"{path} is damaged or cut short: build or copy it again") from None


def read_interpreter(path: Path) -> str:
    """The program that a script's `#!` line names, without its folder."""
    with path.open("rb") as file:
        line = file.readline(1000).decode("utf-8-sig", "replace")
    words = [PurePosixPath(word).name for word in line[2:].split()] if line.startswith("#!") else []
    return next((word for word in words if word != "env" and word[:1] != "-" and "=" not in word), "")


def _read_elf(path: Path) -> Binary:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerNeedSection
    from elftools.elf.segments import InterpSegment, NoteSegment

    with path.open("rb") as file:
        elf = ELFFile(file)
        segments = list(elf.iter_segments())
        _require_size(path, max((one["p_offset"] + one["p_filesz"] for one in segments), default=0))
        loader = next((one.get_interp_name() for one in segments if isinstance(one, InterpSegment)), "")
        tags = [vars(tag) for one in segments if isinstance(one, DynamicSegment) for tag in one.iter_tags()]
        notes = [note for one in segments if isinstance(one, NoteSegment) for note in one.iter_notes()]
        needs = elf.get_section_by_name(".gnu.version_r")
        versions = needs.iter_versions() if isinstance(needs, GNUVerNeedSection) else ()
        glibcs = [match for _, names in versions for one in names if (match := _GLIBC.match(one.name))]
    marks = {elf["e_ident"]["EI_OSABI"], *(note["n_name"] for note in notes)}
    system = FREEBSD if marks & {"ELFOSABI_FREEBSD", "FreeBSD"} else LINUX
    processor = _ELF_PROCESSORS.get(
        (elf["e_machine"], elf.elfclass, elf.little_endian), str(elf["e_machine"])
    )
    libraries = tuple(tag["needed"] for tag in tags if "needed" in tag)
    is_static = not (loader or libraries)
    return Binary(
        machines=(Machine(ANDROID if loader.startswith("/system/") else system, processor),),
        is_program=elf["e_type"] == "ET_EXEC"
        or (elf["e_type"] == "ET_DYN" and bool(loader or (is_static and elf["e_entry"]))),
        libraries=(*libraries, loader) if "musl" in loader else libraries,
        is_static=is_static,
        glibc=max(((int(match[1]), int(match[2])) for match in glibcs), default=()),
        finds_own_libraries=any("ORIGIN" in tag.get("rpath", tag.get("runpath", "")) for tag in tags),
    )


def _read_pe(path: Path) -> Binary:
    import pefile  # type: ignore[import-untyped]

    with pefile.PE(path, fast_load=True) as pe:
        _require_size(path, max(one.PointerToRawData + one.SizeOfRawData for one in pe.sections))
        pe.parse_data_directories(
            [pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]], import_dllnames_only=True
        )
        number = pe.FILE_HEADER.Machine
        return Binary(
            machines=(Machine(WINDOWS, _PE_PROCESSORS.get(number, f"processor {number:#x}")),),
            is_program=not pe.FILE_HEADER.IMAGE_FILE_DLL,
            libraries=tuple(one.dll.decode("latin-1") for one in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())),
        )


def _read_mach_o(path: Path) -> Binary:
    from macholib.MachO import MachO  # type: ignore[import-untyped]

    parts = MachO(str(path), allow_unknown_load_commands=True).headers
    for part in parts:
        segments = [command for _, command, _ in part.commands if hasattr(command, "filesize")]
        ends = [part.header.sizeofcmds, *(one.fileoff + one.filesize for one in segments)]
        _require_size(path, part.offset + max(ends))
    numbers = [part.header.cputype for part in parts]
    return Binary(
        machines=tuple(Machine(MACOS, _MACH_O_PROCESSORS.get(one, f"processor {one:#x}")) for one in numbers),
        is_program=parts[0].header.filetype == _MH_EXECUTE,
        libraries=tuple(dict.fromkeys(name for part in parts for _, _, name in part.walkRelocatables())),
    )


def _require_size(path: Path, nbytes: int) -> None:
    if path.stat().st_size < nbytes:
        raise EOFError
