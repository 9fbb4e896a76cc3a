"""Reuses finished runs that a sweep's folder holds under another name, as after relabelling."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from delayed_baselines import folders
from delayed_baselines.sweeps.worker import Job
from delayed_plugins.files import PARTIAL


def copy_twins(jobs: Sequence[Job], out: Path) -> None:
    """Give each job that has no folder yet a copy of any finished run with its very settings."""
    new = {_identity(job.config.settings()): job.folder for job in jobs if not job.folder.exists()}
    for folder in list(folders.find_runs([out])) if new else ():
        if folders.read_result(folder)["status"] != "finished":
            continue
        if target := new.pop(_identity(folders.read_config(folder).settings()), None):
            shutil.copytree(folder, target.with_name(PARTIAL + target.name)).rename(target)


def _identity(settings: dict[tuple[str, ...], str]) -> str:
    return str(sorted(settings.items()))
