from pathlib import Path

from saltext_estate.core.providers.base import Provider


class MotdProvider(Provider):
    name = "motd"
    models = {"motd": "saltext_estate_motd.config:MotdConfig"}

    def converge(self, minion, scope, dry_run):
        from saltext_estate.core.config.validation import load_or_raise
        from saltext_estate.core.plan import ownership
        from saltext_estate.core.plan.file_changes import ensure_file, remove_former_files, track_file
        from saltext_estate.core.plan.recorder import Recorder
        from saltext_estate.core.runtime.pillar_loader import require_rendered

        pillar = require_rendered(minion.pillar, "motd")
        config = load_or_raise(self.model("motd"), pillar.get("motd"), "motd")
        record = ownership.open_file(minion.opts, self.name, scope, dry_run)

        def write_files(recorder):
            for path, text in config.files.items():
                track_file(record, Path(path), is_wanted=text is not None)
                ensure_file(recorder, Path(path), text)
            remove_former_files(recorder, record, config.files)

        return Recorder(self.name, scope, dry_run).run(write_files)


PROVIDERS = [MotdProvider()]
