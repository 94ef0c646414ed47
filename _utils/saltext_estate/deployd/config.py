"""The models of pillar ``deployd``. A default called a guess has not met the real agent."""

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

POD_PORT = 8081


def _regex(value: object) -> str:
    try:
        return re.compile(parse_text(value)).pattern
    except re.error as err:
        raise ValueError(f"this is not a regular expression: {err}.") from None


def _certificates(value: object) -> str:
    pem = "".join(
        f"{line.strip()}\n" for line in parse_text(value).lstrip("\ufeff").splitlines() if line.strip()
    )
    if "PRIVATE KEY" in pem:
        raise ValueError("this holds a private key. Give only the certificate.")
    try:
        if pem:
            x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        raise ValueError('need a whole PEM certificate. Write it as a block, after "|".') from None
    return pem


def _checksums(value: object) -> dict[str, str]:
    given = value if isinstance(value, dict) else {"": value}
    read = {
        parse_text(key): parse_text(one).strip().lower().removeprefix("sha256:") for key, one in given.items()
    }
    if not all(re.fullmatch(r"[0-9a-f]{64}", one) for one in read.values()):
        raise ValueError("need 64 hexadecimal digits.")
    return read


def _unit(kind: str) -> BeforeValidator:
    return pattern_validator(rf"\w[\w.@-]*\.{kind}", f"a unit name that ends in .{kind}")


release = pattern_parser(r"\d[\w.+~-]*", "a release such as 0.1.5, with no v")
Name = Annotated[str, pattern_validator(r"\w[\w.+-]*", "letters, digits and . _ + - only")]
Regex = Annotated[str, BeforeValidator(_regex)]


class Tenancy(Model):
    """Where the agent checks in."""

    host: Name = "monky.tenancy.deploy"
    """The OpenZiti service's name."""
    port: Port = 443
    """The port of its intercept."""


class Timeouts(Model):
    """Every wait ends at one of these."""

    download: Seconds = 300
    """Seconds for a download, with its retries."""
    install: Seconds = 600
    """Seconds for apt, with any wait for its lock."""
    tick: Seconds = 300
    """Seconds for a tick, with any wait for one that is running."""
    status: Seconds = 60
    """Seconds for `status_command`."""


class Rollout(Waves):
    """For `salt-run deployd.rollout`. The master's id and every host in a wave need it."""

    mint_command: Command | None = None
    """Runs on the master and prints a grant. `{host}` is the minion id, which is otherwise appended."""
    rollback: bool = True
    """Put a failed host back. A host whose present package cannot be had is then not upgraded."""


class Agent(Model):
    """What is needed to look at an installed agent."""

    env_id: Name
    """The host's environment, such as `env-dev-06`."""
    transport: Literal["sdk", "proxy"] = "sdk"
    """`sdk`, or `proxy`, which also runs the proxy unit."""
    package: Name = "monky-deployd"
    """The package's name. A guess."""
    user: Name = "monky-deployd"
    """The account that the agent runs as, and the grant's owner."""
    group: Name | None = None
    """The group that may read the configuration. By default, named as `user`. A guess."""
    identity_file: FilePath = "/opt/openziti/etc/identities/monky-host.{env_id}.json"
    """The enrolled OpenZiti identity. A guess."""
    config_file: FilePath = "/etc/monky-deployd/config.yaml"
    """The agent's configuration."""
    ca_file: FilePath = "/etc/monky-deployd/openbao-ca.pem"
    """Where `bao_ca_pem` goes. A guess."""
    grant_file: FilePath = "/etc/monky-deployd/bootstrap.jwt"
    """Where the agent looks for its grant. A guess."""
    token_file: FilePath = "/var/lib/monky-deployd/token"
    """Where the agent keeps what the grant bought. A guess."""
    grant_lifetime: Seconds = 3600
    """Seconds for which a grant is valid."""
    agent_deletes_grant: bool = True
    """Whether the agent deletes a grant that it has used. A guess."""
    tick_unit: Annotated[str, _unit("service")] = "monky-deployd.service"
    """The one-shot unit of a tick. A guess."""
    timer_unit: Annotated[str, _unit("timer")] = "monky-deployd.timer"
    """The timer that starts it."""
    proxy_unit: Annotated[str, _unit("service")] = "monky-deployd-proxy.service"
    """The unit for `transport: proxy`."""
    status_command: Command = ["monky-deployd", "status"]
    """Exits 0 if the agent is healthy. That meaning is a guess."""
    status_pattern: Regex | None = None
    """A regular expression that its output must also match."""
    allow_tenancy_port_8081: bool = False
    """Accept port 8081 with `transport: sdk`, for an intercept that really is there."""
    state_dir: FilePath = "/var/lib/saltext-estate/deployd"
    """Where this pack remembers delivered grants, what was rolled out, and the way back."""
    timeouts: Timeouts = Timeouts()

    @property
    def identity(self) -> Path:
        return Path(self.identity_file.replace("{env_id}", self.env_id))

    @property
    def has_token(self) -> bool:
        token = Path(self.token_file)
        return token.is_file() and token.stat().st_size > 0

    @property
    def interval_file(self) -> str:
        return f"/etc/systemd/system/{self.timer_unit}.d/estate-interval.conf"

    @property
    def proxy_file(self) -> str:
        return f"/etc/systemd/system/{self.proxy_unit}"

    def misses_intercept(self, transport: object, port: object) -> bool:
        return (transport, str(port)) == ("sdk", str(POD_PORT)) and not self.allow_tenancy_port_8081


class DeploydConfig(Agent):
    """What one host's agent should be like."""

    version: Annotated[str, BeforeValidator(release)]
    """The pinned release."""
    site: Annotated[str, pattern_validator(r".+", "one line of text")]
    """The host's site, such as `cbs`."""
    base_url: Text | None = None
    """The registry folder that holds a folder for each version. Required unless `deb_url` is complete."""
    deb_url: Text = "{base_url}/{version}/{package}_{version}_{arch}.deb"
    """The package's URL, with any of these four placeholders. The default is a guess."""
    sha256: Annotated[dict[str, str], BeforeValidator(_checksums)] | None = None
    """The checksum of `version`, or a mapping from versions or file names to checksums."""
    sha256_url: Text = "{deb_url}.sha256"
    """Read where `sha256` has none. It shows damage, but not a replaced file. The default is a guess."""
    download_token: Secret | None = None
    """A GitLab deploy token with `read_package_registry`. Never sent to Gitea."""
    gitea_token: Secret | None = None
    """A token for a private Gitea repository."""
    registry: Literal["auto", "gitlab", "gitea"] = "auto"
    """Which token is sent. `auto` takes a URL with `/api/v4/` for GitLab."""
    registry_ca_file: FilePath | None = None
    """CA certificates for the download. By default, the system's."""
    allow_http: bool = False
    """Accept a registry without TLS on another machine."""
    bootstrap_grant: Secret | None = None
    """A one-time grant. Without one, the host keeps its token."""
    bao_ca_pem: Annotated[str, BeforeValidator(_certificates)] | None = None
    """The `openbao-ca` certificate."""
    volumes_on_absent: Literal["keep", "purge"] = "keep"
    """What the agent does with the volumes of a withdrawn deployment: `keep` or `purge`."""
    prod_pattern: Regex = "prod"
    """An `env_id` that matches is production, where `purge` draws a warning. A guess."""
    tenancy: Tenancy = Tenancy()
    config: dict[Text, Any] = Field(default_factory=dict)
    """Merged over the generated configuration, whose keys are guesses. A value may be `sdb://`."""
    config_template: Annotated[str, pattern_validator(r"salt://.+", "a salt:// address")] | None = None
    """A Jinja template to write instead. It gets the merged keys as `config`."""
    create_user: bool = False
    """Create `user` and `group`. That the package does so is a guess."""
    interval: Seconds | None = None
    """Seconds between ticks. By default, as packaged."""
    proxy_command: Command | None = None
    """Write a proxy unit that runs this, local port included. That the package has one is a guess."""
    data_dir: FilePath = "/var/lib/monky-deployd"
    """The agent's data. A guess."""
    purge_data: bool = False
    """Have `deployd.clean` delete `data_dir`, token included."""
    rollout: Rollout | None = None
