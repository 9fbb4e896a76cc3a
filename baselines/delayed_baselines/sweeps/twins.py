"""Reuses finished runs that a sweep's folder holds under another name, as after relabelling."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from delayed_baselines import folders
from delayed_baselines.config import RunConfig
from delayed_baselines.sweeps.worker import Job
from delayed_plugins.files import PARTIAL


def copy_twins(jobs: Sequence[Job], out: Path) -> None:
    """Give each job that has no folder yet a copy of any finished run with its very settings."""
    new = {_identity(job.config): job.folder for job in jobs if not job.folder.exists()}
    for folder in list(folders.find_runs([out])) if new else ():
        if not folders.is_finished(folder):
            continue
        if target := new.pop(_identity(folders.read_config(folder)), None):
            shutil.copytree(folder, target.with_name(PARTIAL + target.name)).rename(target)


def _identity(config: RunConfig) -> str:
    return str(sorted(config.settings().items()))
