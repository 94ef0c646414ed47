"""A master with ``estate_approvers`` applies only a plan that enough of them have signed."""

import subprocess

import pytest


def ssh_keygen(*arguments, data=None):
    return subprocess.run(["ssh-keygen", *arguments], input=data, capture_output=True, check=True).stdout


class Approvers:
    """``ana`` has a second key, ``ana-2``. ``eve`` is not an approver."""

    def __init__(self, sites):
        self._sites = sites
        self.folder = sites.estate.folder
        for name in ("ana", "ana-2", "bo", "eve"):
            ssh_keygen("-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        self.allow({"ana": "ana", "ana-2": "ana", "bo": "bo"})
        sites.estate.set_options(estate_approvers=str(self.folder / "approvers"), estate_approvals=2)

    def allow(self, names_by_key):
        lines = [f"{name} {(self.folder / f'{key}.pub').read_text()}" for key, name in names_by_key.items()]
        (self.folder / "approvers").write_text("".join(lines))

    def sign(self, key, namespace="estate-plan"):
        """Sign the saved plan, and return the path of the signature."""
        path = self.folder / f"{key}.{namespace}.sig"
        arguments = ["-Y", "sign", "-n", namespace, "-f", self.folder / key]
        path.write_bytes(ssh_keygen(*arguments, data=self._sites.path.read_bytes()))
        return path


@pytest.fixture
def approvers(sites):
    approvers = Approvers(sites)
    sites.plan(target="lon-1")
    return approvers


def assert_refused(sites, paths, message):
    report = sites.apply(signatures=",".join(map(str, paths)) or None)
    assert (report.retcode, message in report.summary, sites.changed_hosts()) == (1, True, []), report.summary


def test_two_approvers_are_enough_as_files_or_as_text_saved_on_windows(sites, approvers):
    first = approvers.sign("ana")
    second = approvers.sign("bo")
    first.write_text(first.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    assert sites.apply(signatures=f"{first},{second}", test=True).retcode == 3
    applied = sites.apply(signatures=first.read_text("utf-8-sig") + second.read_text())
    assert (applied.retcode, sites.changed_hosts()) == (0, ["lon-1"])


def test_too_few_an_unknown_or_a_repeated_signer_is_refused(sites, approvers):
    signature = approvers.sign("ana")
    assert_refused(sites, [], "needs 2 signatures, and it has none")
    assert_refused(sites, [signature], "only ana has signed")
    assert_refused(sites, [signature, approvers.sign("eve")], "does not allow")
    assert_refused(sites, [signature, signature], "ana has signed twice")
    assert_refused(sites, [signature, approvers.sign("ana-2")], "ana has signed twice")
    assert_refused(sites, [signature, approvers.sign("bo", "git")], "not signed with -n estate-plan")
    assert_refused(sites, [signature, approvers.folder / "bo.pub"], "is not what ssh-keygen -Y sign writes")
    approvers.allow({"ana": "ana,bo"})
    assert_refused(sites, [signature], "only ana has signed")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_signers_file_from_windows_reads_the_same(sites, approvers, encoding):
    approvers.allow({"ana": "ana", "ana-2": "Ana", "bo": "bo"})
    path = approvers.folder / "approvers"
    path.write_text(path.read_text().replace("\n", "\r\n"), encoding)
    signature = approvers.sign("ana")
    assert_refused(sites, [signature, approvers.sign("ana-2")], "Ana has signed twice")
    assert sites.apply(signatures=[str(signature), str(approvers.sign("bo"))], test=True).retcode == 3


def test_a_changed_file_is_refused_even_if_the_master_made_it(sites, approvers):
    signatures = [approvers.sign("ana"), approvers.sign("bo")]
    sites.plan()
    assert_refused(sites, signatures, "does not match the plan's file")


def test_nothing_is_applied_without_a_plan(sites, approvers):
    for function, arguments in [("estate.apply", {}), ("estate.stage", {"stage": "motd"})]:
        assert "applies only a saved plan" in sites.estate.run(function, **arguments).summary
        assert sites.estate.run(function, test=True, **arguments).retcode == 3
    assert sites.changed_hosts() == []


def test_a_wrong_policy_refuses_every_apply(sites, approvers):
    signatures = [approvers.sign("ana"), approvers.sign("bo")]
    sites.estate.set_options(estate_approvals=0)
    assert_refused(sites, signatures, "master option estate_approvals")
    sites.estate.set_options(estate_approvers=None, estate_approvals=2)
    assert_refused(sites, signatures, "master option estate_approvers")
    sites.estate.set_options(estate_approvals=None)
    assert_refused(sites, signatures, "cannot be checked")
