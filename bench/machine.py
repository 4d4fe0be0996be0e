"""Describes the hardware and the checkout that figures were measured on. Standard library only."""

import os
import platform
import sqlite3
import subprocess
from importlib.metadata import version
from pathlib import Path


def describe() -> dict[str, object]:
    return {
        "processor": _proc_field("cpuinfo", "model name") or platform.machine(),
        "cores": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "load_average": round(os.getloadavg()[0], 2),
        "system": platform.platform(),
        "python": platform.python_version(),
        "sqlite": f"{sqlite3.sqlite_version}; Shutgate's {version('apsw').rpartition('.')[0]}",
        "commit": _commit(),
    }


def resident_bytes(pid: int) -> int:
    """The memory that a process holds now."""
    kibibytes = _proc_field(f"{pid}/status", "VmRSS") or subprocess.check_output(
        ["ps", "-o", "rss=", "-p", str(pid)], text=True
    )
    return int(kibibytes.split()[0]) * 1024


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    for line in path.read_text().splitlines() if path.exists() else []:
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    described = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)
    return described.stdout.strip() or None
