import os

from Cython.Build import cythonize
from setuptools import setup

setup(
    ext_modules=cythonize(
        "ext/**/*.pyx",
        include_path=["ext"],
        build_dir="build",
        compiler_directives={"language_level": 3},
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
