"""The bundle from which Cloud Deploy renders a step's plan and apply jobs."""

from __future__ import annotations

import io
import tarfile

from saltext_estate.infralib.clouds.google.project import Project, Resource
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.templating import goyaml

from . import job_templates


def _documents(project: Project, build: Build) -> dict[str, Resource]:
    files = {stage: f"{job_templates.job(build, stage, False)}.yaml" for stage in job_templates.STAGES}
    config = {
        "apiVersion": "skaffold/v4beta11",
        "kind": "Config",
        "metadata": {"name": build.name},
        "deploy": {"cloudrun": {}},
        "profiles": [
            {"name": build.command(stage, False), "manifests": {"rawYaml": [file]}}
            for stage, file in files.items()
        ],
    }
    manifests = {file: job_templates.manifest(project, build, stage) for stage, file in files.items()}
    return {f"{build.name}.yaml": config, **manifests}


def upload(project: Project, build: Build) -> Resource:
    """Returns the fields by which a release refers to it."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for file, document in _documents(project, build).items():
            data = goyaml.dump(document).encode()
            entry = tarfile.TarInfo(f"{build.name}/{file}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    project.objects.put(key := f"{build.name}.tar.gz", packed.getvalue())
    return {
        "skaffoldConfigUri": f"gs://{project.objects.bucket}/{key}",
        "skaffoldConfigPath": f"{build.name}/{build.name}.yaml",
    }
