import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup
from setuptools.command.build_ext import build_ext


class BuildWithLauncher(build_ext):
    """Also builds this machine's launcher. If that fails, `musterd app add` tries again and says why."""

    def run(self):
        launcher = runpy.run_path(os.path.abspath("sched/musterd/launcher/compile.py"))
        root = "sched" if self.inplace or self.editable_mode else self.build_lib
        output = Path(root, "musterd/launcher", launcher["file_name"](launcher["NATIVE"]))
        for stale in output.parent.glob("*.bin"):
            stale.unlink()
        with ThreadPoolExecutor(1) as thread:
            command = [*launcher["native_compiler"](), *launcher["NATIVE_FLAGS"]]
            thread.submit(launcher["compile_launcher"], command, output)
            super().run()


setup(
    ext_modules=cythonize(
        "ext/**/*.pyx",
        include_path=["ext"],
        build_dir="build",
        compiler_directives={"language_level": 3},
    ),
    cmdclass={"build_ext": BuildWithLauncher},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
