"""The models of pillar ``deployd``. A default that is called a guess is untested with the real agent."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from cryptography import x509
from pydantic import BeforeValidator, Field

from saltext_estate.core.config.validation import (
    Command,
    FilePath,
    Model,
    Port,
    Seconds,
    Secret,
    Text,
    parse_text,
    pattern_parser,
    pattern_validator,
)
from saltext_estate.core.waves.config import Waves

POD_PORT = 8081  # tenancy listens here inside its pod, but OpenZiti does not intercept this port


def _parse_regex(value: object) -> str:
    try:
        return re.compile(parse_text(value)).pattern
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}.") from error


def _parse_certificates(value: object) -> str:
    """Return PEM certificates without a byte order mark, blank lines or spaces around the lines."""
    lines = parse_text(value).lstrip("\ufeff").splitlines()
    pem = "".join(f"{line.strip()}\n" for line in lines if line.strip())
    if "PRIVATE KEY" in pem:
        raise ValueError("this holds a private key. Give only the certificate.")
    try:
        if pem:
            x509.load_pem_x509_certificates(pem.encode())
    except ValueError as error:
        raise ValueError('need a whole PEM certificate. Write it as a block, after "|".') from error
    return pem


def _parse_checksums(value: object) -> dict[str, str]:
    """Return the checksums by version or file name. A single checksum gets the empty key."""
    raw_checksums = value if isinstance(value, dict) else {"": value}
    checksums = {
        parse_text(key): parse_text(checksum).strip().lower().removeprefix("sha256:")
        for key, checksum in raw_checksums.items()
    }
    if not all(re.fullmatch(r"[0-9a-f]{64}", checksum) for checksum in checksums.values()):
        raise ValueError("need 64 hexadecimal digits.")
    return checksums


def _unit_name_validator(suffix: str) -> BeforeValidator:
    return pattern_validator(rf"\w[\w.@-]*\.{suffix}", f"a unit name that ends in .{suffix}")


parse_release = pattern_parser(r"\d[\w.+~-]*", "a release such as 0.1.5, with no v")
Name = Annotated[str, pattern_validator(r"\w[\w.+-]*", "letters, digits and . _ + - only")]
Regex = Annotated[str, BeforeValidator(_parse_regex)]


class Tenancy(Model):
    """The tenancy service, which the agent checks in with."""

    host: Name = "monky.tenancy.deploy"
    """The OpenZiti service's name."""
    port: Port = 443
    """The port that OpenZiti intercepts for that service."""


class Timeouts(Model):
    """How long each operation may take."""

    download: Seconds = 300
    """Seconds for a download, with its retries."""
    install: Seconds = 600
    """Seconds for apt, with any wait for its lock."""
    tick: Seconds = 300
    """Seconds for a tick, with any wait for one that is running."""
    status: Seconds = 60
    """Seconds for `status_command`."""


class Rollout(Waves):
    """The settings of `salt-run deployd.rollout`, for the master's id and every host in a wave."""

    mint_command: Command | None = None
    """Runs on the master and prints a grant. The minion id replaces `{host}`, or else is appended."""
    rollback: bool = True
    """Roll back a host that fails. A host that cannot download its current package is then not upgraded."""


class AgentSettings(Model):
    """The settings that locate an installed agent. They are enough to examine it."""

    env_id: Name
    """The host's environment, such as `env-dev-06`."""
    transport: Literal["sdk", "proxy"] = "sdk"
    """`sdk`, or `proxy`, which also runs the proxy unit."""
    package: Name = "monky-deployd"
    """The package's name. A guess."""
    user: Name = "monky-deployd"
    """The account that the agent runs as, and the grant's owner."""
    group: Name | None = None
    """The group that may read the configuration. By default it has the name of `user`. A guess."""
    identity_file: FilePath = "/opt/openziti/etc/identities/monky-host.{env_id}.json"
    """The enrolled OpenZiti identity. A guess."""
    config_file: FilePath = "/etc/monky-deployd/config.yaml"
    """The agent's configuration."""
    ca_file: FilePath = "/etc/monky-deployd/openbao-ca.pem"
    """The file that `bao_ca_pem` is written to. A guess."""
    grant_file: FilePath = "/etc/monky-deployd/bootstrap.jwt"
    """Where the agent looks for its grant. A guess."""
    token_file: FilePath = "/var/lib/monky-deployd/token"
    """Where the agent stores the token that it gets for its grant. A guess."""
    grant_lifetime: Seconds = 3600
    """Seconds for which a grant is valid."""
    agent_deletes_grant: bool = True
    """Whether the agent deletes a grant that it has used. A guess."""
    tick_unit: Annotated[str, _unit_name_validator("service")] = "monky-deployd.service"
    """The one-shot unit that runs the agent once, which is called a tick. A guess."""
    timer_unit: Annotated[str, _unit_name_validator("timer")] = "monky-deployd.timer"
    """The timer that starts `tick_unit`."""
    proxy_unit: Annotated[str, _unit_name_validator("service")] = "monky-deployd-proxy.service"
    """The unit for `transport: proxy`."""
    status_command: Command = ["monky-deployd", "status"]
    """A command that exits 0 if the agent is healthy. That meaning of its exit status is a guess."""
    status_pattern: Regex | None = None
    """A regular expression that the output of `status_command` must also match."""
    allow_tenancy_port_8081: bool = False
    """Accept port 8081 with `transport: sdk`, if OpenZiti really intercepts that port."""
    state_dir: FilePath = "/var/lib/saltext-estate/deployd"
    """Where the host records the delivered grants, what was rolled out, and the checkpoint for a rollback."""
    timeouts: Timeouts = Timeouts()

    @property
    def identity(self) -> Path:
        """The path of the identity file, with the host's ``env_id`` filled in."""
        return Path(self.identity_file.replace("{env_id}", self.env_id))

    @property
    def has_token(self) -> bool:
        """Whether the agent's token file exists and is not empty."""
        token_file = Path(self.token_file)
        return token_file.is_file() and token_file.stat().st_size > 0

    @property
    def interval_file(self) -> str:
        """The path of the timer's drop-in file, which sets ``interval``."""
        return f"/etc/systemd/system/{self.timer_unit}.d/estate-interval.conf"

    @property
    def proxy_file(self) -> str:
        """The path of the unit file that is written for ``proxy_command``."""
        return f"/etc/systemd/system/{self.proxy_unit}"

    def is_wrong_tenancy_port(self, transport: object, port: object) -> bool:
        """Return whether the agent would connect to the pod's port, which OpenZiti does not intercept."""
        return (transport, str(port)) == ("sdk", str(POD_PORT)) and not self.allow_tenancy_port_8081


class DeploydConfig(AgentSettings):
    """The desired state of one host's agent."""

    version: Annotated[str, BeforeValidator(parse_release)]
    """The pinned release."""
    site: Annotated[str, pattern_validator(r".+", "one line of text")]
    """The host's site, such as `cbs`."""
    base_url: Text | None = None
    """The registry folder that holds a folder for each version. Required unless `deb_url` is complete."""
    deb_url: Text = "{base_url}/{version}/{package}_{version}_{arch}.deb"
    """The package's URL, with any of these four placeholders. The default is a guess."""
    sha256: Annotated[dict[str, str], BeforeValidator(_parse_checksums)] | None = None
    """The checksum of `version`, or a mapping from versions or file names to checksums."""
    sha256_url: Text = "{deb_url}.sha256"
    """The URL of the checksum, if `sha256` has none. It detects damage, not a replaced file. A guess."""
    download_token: Secret | None = None
    """A GitLab deploy token with `read_package_registry`. Never sent to Gitea."""
    gitea_token: Secret | None = None
    """A token for a private Gitea repository."""
    registry: Literal["auto", "gitlab", "gitea"] = "auto"
    """Which token is sent. With `auto`, a URL that contains `/api/v4/` means GitLab."""
    registry_ca_file: FilePath | None = None
    """CA certificates for the download. By default, the system's."""
    allow_http: bool = False
    """Accept a registry without TLS on another machine."""
    bootstrap_grant: Secret | None = None
    """A one-time grant. Without one, the host keeps its token."""
    bao_ca_pem: Annotated[str, BeforeValidator(_parse_certificates)] | None = None
    """The `openbao-ca` certificate."""
    volumes_on_absent: Literal["keep", "purge"] = "keep"
    """What the agent does with the volumes of a withdrawn deployment: `keep` or `purge`."""
    prod_pattern: Regex = "prod"
    """An `env_id` that matches is production, where `purge` causes a warning. A guess."""
    tenancy: Tenancy = Tenancy()
    config: dict[Text, Any] = Field(default_factory=dict)
    """Keys to merge over the generated `config.yaml`, whose keys are guesses. A value may be `sdb://`."""
    config_template: Annotated[str, pattern_validator(r"salt://.+", "a salt:// address")] | None = None
    """A Jinja template for the whole of `config.yaml`. It gets the merged keys as `config`."""
    create_user: bool = False
    """Create `user` and `group`. The default guesses that the package creates them."""
    interval: Seconds | None = None
    """Seconds between ticks. By default, as packaged."""
    proxy_command: Command | None = None
    """Write a proxy unit with this command, local port included. The default guesses that one is packaged."""
    data_dir: FilePath = "/var/lib/monky-deployd"
    """The agent's data folder. A guess."""
    purge_data: bool = False
    """Have `deployd.clean` delete `data_dir`, token included."""
    rollout: Rollout | None = None
