"""Reading the URL of the job database."""

import re
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

# So that a server that has gone silent is an error within seconds, not minutes.
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
# libpq's list of hosts, which SQLAlchemy takes only as query parameters.
_SEVERAL_HOSTS = re.compile(r"([\w+]+://(?:[^@]*@)?+)([^/?@]*,[^/?@]*)([/?].*|)")
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d+))?")
_FORM = "postgresql://user:password@host:5432/database"


def parse_database_url(text: str) -> URL:
    """Raises ValueError, with a message that does not quote the password."""
    if text.startswith("sqlite:///"):
        return make_url(text)
    if not text.startswith("postgres"):
        raise ValueError("must start with postgresql:// or sqlite:///")
    several = _SEVERAL_HOSTS.fullmatch(text)
    try:
        url = make_url(several[1] + several[3] if several else text)
    except (ArgumentError, ValueError):
        raise ValueError(f"must have the form {_FORM}") from None
    if "@" in (url.host or ""):
        raise ValueError("has an @ in its password. Write it as %40, or set PGPASSWORD instead")
    if not url.database:
        raise ValueError(f"must end in the name of a database, as in {_FORM}")
    hosts = _host_parameters(several[2]) if several else {}
    return url.set(drivername="postgresql", query={**_POSTGRES_DEFAULTS, **hosts, **url.query})


def _host_parameters(addresses: str) -> dict[str, str]:
    found = [match for item in addresses.split(",") if (match := _HOST_AND_PORT.fullmatch(item))]
    return {
        "host": ",".join(unquote(match[1]) for match in found),
        "port": ",".join(match[2] or "5432" for match in found),
        "target_session_attrs": "read-write",  # a standby could take no job
    }
