"""A real git repository of pillar, for ``git_pillar``."""

from estate_lab.site import write_yaml
from saltext_estate.core.host import commands

_ISOLATED_GIT = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


class PillarRepository:
    """Starts with an empty commit on ``main``. Its top file gives each id the SLS file of that name."""

    def __init__(self, folder):
        self.folder = folder
        self.url = f"file://{folder}"
        folder.mkdir(parents=True)
        self.git("init", "-b", "main")
        self.git("commit", "--allow-empty", "-m", "Start")

    def git(self, *arguments):
        """Run git in the work tree, and return its output."""
        identity = ["-c", "user.name=Author", "-c", "user.email=author@example.com"]
        return commands.run(
            ["git", "-C", self.folder, *identity, *arguments], env=_ISOLATED_GIT
        ).stdout.strip()

    def commit(self, branch, pillars, files=None):
        """Commit some pillars and other files, and return the commit. A new branch starts at main."""
        self.git("switch", *([branch] if self.git("branch", "--list", branch) else ["-c", branch, "main"]))
        for minion_id, pillar in pillars.items():
            write_yaml(self.folder / f"{minion_id}.sls", pillar)
        minion_ids = sorted({file.stem for file in self.folder.glob("*.sls")} - {"top"})
        top = "{{ saltenv | json }}:\n" + "".join(f"  {name}: [{name}]\n" for name in minion_ids)
        for name, text in {"top.sls": top, **(files or {})}.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "-m", f"Change {branch}")
        return self.git("rev-parse", "HEAD")

    def merge(self, branch):
        """Merge a branch into main, and return the merge commit."""
        self.git("switch", "main")
        self.git("merge", "--no-ff", "-m", f"Merge {branch}", branch)
        return self.git("rev-parse", "HEAD")
