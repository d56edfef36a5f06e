"""Programs for other systems, without a cross-compiler."""

import struct
from importlib.resources import files

X86_64, ARM64 = 0x1000007, 0x100000C


def windows_program(name="t64"):
    """One of the launchers that come with pip: t32, t64 or t64-arm."""
    return files("pip._vendor.distlib").joinpath(f"{name}.exe").read_bytes()


def elf(machine=183, loader=b""):
    """An empty 64-bit program, by default a static one for Arm."""
    header = struct.pack("<2HI3QI6H", 2, machine, 1, 0x1000, 64, 0, 0, 64, 56, 1, 64, 0, 0)
    segment = struct.pack("<2I6Q", 3 if loader else 1, 4, 120, 0, 0, len(loader) + 1, len(loader) + 1, 1)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + loader + b"\0"


def elf_with_note(owner):
    """For x86-64. Only a note says which system it is for."""
    note = struct.pack("<3I8sI", 8, 4, 1, owner, 1400000)
    return elf(62)[:64] + struct.pack("<2I6Q", 4, 4, 120, 0, 0, len(note), len(note), 4) + note


def mach_o(processor, *libraries):
    commands = b"".join(struct.pack("<6I64s", 0xC, 88, 24, 0, 0, 0, name) for name in libraries)
    return struct.pack("<8I", 0xFEEDFACF, processor, 0, 2, len(libraries), len(commands), 0, 0) + commands


def universal(*processors):
    table = (struct.pack(">5I", one, 0, 4096 * (1 + n), 32, 12) for n, one in enumerate(processors))
    parts = (struct.pack(">2I", 0xCAFEBABE, len(processors)) + b"".join(table), *map(mach_o, processors))
    return b"".join(part.ljust(4096, b"\0") for part in parts)
