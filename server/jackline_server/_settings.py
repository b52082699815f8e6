"""Everything that can be set on a server."""

from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from msgspec import Meta, StructMeta

from jackline_protocol._advice import did_you_mean

from ._agent import AgentSettings
from ._hosting import about

_Port = Annotated[int, Meta(ge=0, le=65535)]
_Lease = Annotated[float, Meta(ge=0.5, le=3600)]


class _Suggesting(StructMeta):
    def __call__(cls, *args: Any, **values: Any) -> Any:
        for name in values.keys() - cls.__struct_fields__:
            raise TypeError(f"there is no setting {name!r}. {did_you_mean(name, cls.__struct_fields__)}".strip())
        return super().__call__(*args, **values)


class Settings(AgentSettings, metaclass=_Suggesting, kw_only=True, frozen=True):
    """Each field is also a flag, a `JACKLINE_*` variable and a key of the settings file."""

    listen: Annotated[list[str], about("An address to serve: unix://PATH, or tcp, tls, ws or wss://HOST:PORT.")] = []
    tls_cert: Annotated[str | None, about("The certificate chain for tls:// and wss://, in PEM.")] = None
    tls_key: Annotated[str | None, about("Its private key, in PEM (default: in the same file).")] = None
    behind_proxy: Annotated[bool, about("A proxy does the TLS, so allow tcp:// and ws:// off loopback.")] = False
    origin: Annotated[list[str], about("An address at which browsers reach this server: https://HOST.")] = []
    data: Annotated[str | None, about("The folder of the store (default: the user's data folder).")] = None
    retention: Annotated[str | None, about("Remove idle sessions that were not used for so long: 30d.")] = None
    database: Annotated[str | None, about("Be one of several nodes on this postgresql:// database.")] = None
    lease: Annotated[_Lease, about("Seconds of a node's silence after which others take its sessions.")] = 6.0
    node_url: Annotated[str | None, about("Where nodes on other hosts reach this one: tls://HOST:PORT.")] = None
    node_ca: Annotated[str | None, about("Who signs the nodes' certificates, in PEM (default: the system's).")] = None
    agent: Annotated[str | None, about("The command of an ACP agent to host in place of the built-in one.")] = None
    log_format: Annotated[Literal["text", "json"], about("The form of the log of `jackline serve`.")] = "text"
    metrics_port: Annotated[_Port | None, about("Serve Prometheus metrics on this port of 127.0.0.1.")] = None
    otlp_endpoint: Annotated[str | None, about("Send OpenTelemetry spans to this OTLP/HTTP collector.")] = None
    offer_model: Annotated[list[str], about("Another PROVIDER:NAME for the list of models in Pi's client.")] = []
    probe: Annotated[bool, about("Also serve conformance.probe, for tests of the protocol.")] = False


def private_files(settings: Settings) -> list[str | Path]:
    """Returns the server's store, sockets and keys."""
    sockets = [name for url in settings.listen if "://" not in (name := url.removeprefix("unix://"))]
    keys = filter(None, (settings.tls_cert, settings.tls_key, settings.node_ca))
    return [data_folder(settings), *sockets, *keys]


def data_folder(settings: Settings) -> Path:
    return Path(settings.data or platformdirs.user_data_dir("jackline")).expanduser().absolute()
