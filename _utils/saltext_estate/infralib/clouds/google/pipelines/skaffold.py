"""The Skaffold bundle from which Cloud Deploy renders a step's plan and apply jobs."""

from __future__ import annotations

import io
import tarfile

from saltext_estate.infralib.clouds.google.project import Project, Resource
from saltext_estate.infralib.clouds.pipelines import Build
from saltext_estate.infralib.templating import goyaml

from .job_templates import STAGES, job_manifest, job_name


def _bundle_documents(project: Project, build: Build) -> dict[str, Resource]:
    """Return the Skaffold config and each stage's job manifest, by file name."""
    file_names = {stage: f"{job_name(build, stage, destroy=False)}.yaml" for stage in STAGES}
    config = {
        "apiVersion": "skaffold/v4beta11",
        "kind": "Config",
        "metadata": {"name": build.name},
        "deploy": {"cloudrun": {}},
        "profiles": [
            {"name": build.command(stage, destroy=False), "manifests": {"rawYaml": [file_name]}}
            for stage, file_name in file_names.items()
        ],
    }
    manifests = {file_name: job_manifest(project, build, stage) for stage, file_name in file_names.items()}
    return {f"{build.name}.yaml": config, **manifests}


def upload_bundle(project: Project, build: Build) -> Resource:
    """Store a step's bundle in the bucket, and return the fields by which a release refers to it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for file_name, document in _bundle_documents(project, build).items():
            data = goyaml.dump(document).encode()
            entry = tarfile.TarInfo(f"{build.name}/{file_name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    key = f"{build.name}.tar.gz"
    project.objects.put(key, buffer.getvalue())
    return {
        "skaffoldConfigUri": f"gs://{project.objects.bucket}/{key}",
        "skaffoldConfigPath": f"{build.name}/{build.name}.yaml",
    }
