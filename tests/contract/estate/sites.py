"""A small estate of the example provider."""

HOSTS = ("lon-1", "lon-2", "ams-1")


class Sites:
    """Three hosts, each of which should have one file with the text ``welcome``."""

    def __init__(self, estate):
        self.estate = estate
        self.path = estate.folder / "plan.json"
        for host in HOSTS:
            estate.add_minion(host, {})
            self.declare(host, "welcome")

    def file(self, host, name="motd"):
        return self.estate.folder / f"{host}.{name}"

    def declare(self, host, text, name="motd"):
        files = self.estate.pillar[host].setdefault("motd", {"files": {}})["files"]
        files[str(self.file(host, name))] = text

    def changed_hosts(self):
        return [host for host in HOSTS if self.file(host).exists()]

    def plan(self, **arguments):
        return self.estate.run("estate.plan", save=str(self.path), **arguments)

    def apply(self, **arguments):
        return self.estate.run("estate.stage", stage="motd", plan=str(self.path), **arguments)


def statuses(report):
    return {row["host"]: row["status"] for row in report.results.values()}
