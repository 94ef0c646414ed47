"""A master and its minions without daemons: Salt's real loaders, with jobs passed by a function call."""

import copy
import json
import multiprocessing
import os
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import salt.config
import salt.loader
import salt.payload
from salt.exceptions import CommandExecutionError

from estate_lab.site import SOURCE_CHECK, write_yaml
from saltext_estate.core.net.rest_api import RestClient
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.loader import sls_dir

GRAINS = {"os": "Debian", "os_family": "Debian", "kernel": "Linux"}


def sls_name(host):
    return host.replace(".", "_")


def over_the_wire(data):
    return salt.payload.loads(salt.payload.dumps(data))


def _count_and_kill(counter, limit):
    with counter.open("a") as file:
        file.write(".")
    if counter.stat().st_size >= limit:
        os.killpg(0, signal.SIGKILL)


class LocalEstate:
    """
    ``pillar`` has each id's pillar, and is written out before each runner.

    ``live_pillar`` replaces it on the minions, as when the runner has another master configuration.
    """

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.files = folder / "files"
        self.pillar = {"master": {}}
        self.live_pillar = {}
        self.silent_minions = set()
        self._minions = {}
        self.files.mkdir(parents=True)
        config = {"root_dir": str(folder / "master"), "id": "master", **self._roots("pillar")}
        write_yaml(folder / "etc/master", config)
        self.opts = {**salt.config.master_config(str(folder / "etc/master")), "id": "master"}
        Path(self.opts["pki_dir"], "minions").mkdir(parents=True)
        Path(self.opts["cachedir"], "proc").mkdir(parents=True)
        self._runners = salt.loader.runner(self.opts)
        monkeypatch.setattr(salt_jobs.JobClient, "run", self._run_job)
        self._rendered = {}
        self._render_pillar = pillar_loader.render_pillar
        monkeypatch.setattr(pillar_loader, "render_pillar", self._render_pillar_once)

    def _render_pillar_once(self, opts, grains, minion, extra_minion_data=None):
        """Render the same text only once, since Salt builds a dozen loaders each time."""
        file = Path(opts["pillar_roots"]["base"][0], f"{sls_name(minion)}.sls")
        key = repr([minion, file.exists() and file.read_text(), grains, extra_minion_data])
        if key not in self._rendered or extra_minion_data:
            self._rendered[key] = self._render_pillar(opts, grains, minion, extra_minion_data)
        return copy.deepcopy(self._rendered[key])

    def _roots(self, pillar_folder):
        return {
            "pillar_roots": {"base": [str(self.folder / pillar_folder)]},
            "file_roots": {"base": [str(self.files), str(sls_dir())]},
            "fileserver_list_cache_time": 0,
            "ext_pillar": [SOURCE_CHECK],
        }

    def set_options(self, **options):
        """Change the master's configuration."""
        self.opts |= options
        self._runners = salt.loader.runner(self.opts)

    def add_minion(self, minion_id, pillar, **options):
        """Add a minion with an accepted key, and return its execution functions."""
        self.pillar[minion_id] = pillar
        Path(self.opts["pki_dir"], "minions", minion_id).touch()
        config = {"root_dir": str(self.folder / minion_id), "id": minion_id, "file_client": "local"}
        write_yaml(self.folder / "etc" / minion_id, config | self._roots("live-pillar") | options)
        opts = {**salt.config.minion_config(str(self.folder / "etc" / minion_id))}
        opts |= {"grains": {"id": minion_id, **GRAINS}, "pillar": {}}
        # Salt's local file server fails if two stages create its folders at the same moment.
        for folder in ("proc", "roots", "file_lists/roots"):
            Path(opts["cachedir"], folder).mkdir(parents=True)
        self._minions[minion_id] = salt.loader.minion_mods(
            opts,
            utils=salt.loader.utils(opts),
            loaded_base_name=f"salt.loaded.{sls_name(minion_id)}",  # else the minions share their dunders
        )
        return self._minions[minion_id]

    def merge_pillar(self, host, overrides):
        """Merge ``overrides`` into a host's pillar. None removes a key."""
        self.pillar[host] = diff.deep_merge(self.pillar[host], overrides)

    def _write_pillar(self):
        for name, pillars in (("pillar", self.pillar), ("live-pillar", self.pillar | self.live_pillar)):
            write_yaml(self.folder / name / "top.sls", {"base": {host: [sls_name(host)] for host in pillars}})
            for host, pillar in pillars.items():
                if isinstance(pillar, str):
                    (self.folder / name / f"{sls_name(host)}.sls").write_text(pillar)
                else:
                    write_yaml(self.folder / name / f"{sls_name(host)}.sls", pillar)

    def _run_job(self, minions, function, deadline, **arguments):
        replies = {}
        for minion_id in minions:
            if minion_id in self.silent_minions or minion_id not in self._minions:
                replies[minion_id] = salt_jobs.Reply({}, salt_jobs.NO_ANSWER)
                continue
            try:
                returned = self._minions[minion_id][function](**over_the_wire(arguments))
                replies[minion_id] = salt_jobs.Reply(over_the_wire(returned))
            except CommandExecutionError as error:
                replies[minion_id] = salt_jobs.Reply({}, str(error))
        with (self.folder / "jobs.jsonl").open("a") as job_cache:
            print(json.dumps([function, arguments, replies], default=str), file=job_cache)
        return replies

    def job_cache(self):
        """Return the arguments and returns of all jobs, as text."""
        path = self.folder / "jobs.jsonl"
        return path.read_text() if path.exists() else ""

    def run(self, function, **arguments):
        """Call a runner, and return its report with the keys as attributes."""
        self._write_pillar()
        return SimpleNamespace(**over_the_wire(self._runners[function](**arguments)))

    def run_killed(self, write_number, function, **arguments):
        """Call a runner, and kill it with its jobs right after that write. Return whether it got that far."""
        counter = self.folder / "write-count"
        counter.write_text("")
        apply_all = Recorder.apply_all

        def apply_and_count(recorder, changes, write=None):
            apply_all(recorder, changes, write)
            if not recorder.dry_run:
                _count_and_kill(counter, write_number)

        return self._run_until_killed(
            mock.patch.object(Recorder, "apply_all", apply_and_count), function, arguments
        )

    def run_killed_after_request(self, request_number, function, **arguments):
        """Like ``run_killed``, but count the requests to a REST API that are not reads."""
        counter = self.folder / "write-count"
        counter.write_text("")
        send_once = RestClient.send_once

        def send_and_count(client, method, *others):
            response = send_once(client, method, *others)
            if method != "GET":
                _count_and_kill(counter, request_number)
            return response

        return self._run_until_killed(
            mock.patch.object(RestClient, "send_once", send_and_count), function, arguments
        )

    def _run_until_killed(self, patch, function, arguments):
        def run_in_own_group():
            os.setsid()
            patch.start()
            self.run(function, **arguments)

        process = multiprocessing.get_context("fork").Process(target=run_in_own_group)
        process.start()
        process.join(240)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0
