"""Results as Markdown, printed a row at a time."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = ["numpy", "llvmlite", "jax", "torch", "keras", "scikit-learn", "onnxruntime"]


def hardware():
    software = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            software.append(f"{package} {version(package)}")
    processor, cores = platform.processor(), os.cpu_count()
    with suppress(OSError, AttributeError):  # Linux says more
        cores = len(os.sched_getaffinity(0))
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"{', '.join(software)}\n{processor} ({platform.machine()}), {cores} cores"


def table(*headings):
    """Print the headings, and return a function that prints a row."""
    widths = [max(len(heading), 14 if at < 2 else 6) for at, heading in enumerate(headings)]

    def row(*cells):
        padded = (_text(cell).ljust(width) for cell, width in zip(cells, widths, strict=True))
        print("|", " | ".join(padded), "|", flush=True)

    print()
    row(*headings)
    row(*("-" * width for width in widths))
    return row


def _text(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
    return str(cell)
