"""Everything an operator can choose. Each field is also the variable LABELSET_<FIELD>."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode

from labelset.errors import EncoderUnavailableError, RequestError
from labelset.limits import GIB, MIB, Limits
from labelset.messages import listing, show
from labelset.names import EncoderId, encoder_name

PREFIX = "LABELSET_"

_DEFAULT_PORT = 8000
_CGROUP = Path("/sys/fs/cgroup")
# The rest is for the interpreter and, in a single container, the API.
_FIT_SHARE = 0.75
_BUCKET = re.compile(r"s3://[A-Za-z0-9][\w.-]*(/[\w.=-]+)*/?", re.ASCII)


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _memory_for_fits(workers: int) -> int:
    """Each worker's share of the container's limit, under version 2 or 1 of control groups."""
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        # For no limit, version 2 says "max" and version 1 gives a huge number.
        with suppress(OSError, ValueError):
            if (limit := int((_CGROUP / name).read_text())) < 1 << 60:
                return int(limit * _FIT_SHARE / max(1, workers))
    return Limits().max_memory_bytes


Keys = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings, Limits, frozen=True, env_prefix=PREFIX, env_ignore_empty=True):
    host: str = "127.0.0.1"
    port: int = Field(_DEFAULT_PORT, ge=0, le=65535)
    root_path: str = Field("", pattern=r"^(/[\w.~-]+)*/?$")
    store: Path | str = Path("models_store")
    """A folder, or as text, the URL of a bucket."""
    database_url: SecretStr | None = None
    processes: PositiveInt = 1
    workers: NonNegativeInt = 1
    demo: bool = False
    encoders: Names = ()

    api_keys: Keys = ()
    predict_keys: Keys = ()
    allow_anonymous: bool = False
    allowed_hosts: Names = ()

    cores: PositiveInt | None = None
    low_priority: bool = True
    max_answer_bytes: PositiveInt = GIB
    max_buffered_bytes: PositiveInt = 64 * MIB
    max_inflight_bytes: PositiveInt = 16 * GIB
    body_timeout_seconds: PositiveFloat = 30
    max_queued_requests: PositiveInt = 256
    max_dataset_bytes: PositiveInt = 16 * GIB
    max_queued_jobs: PositiveInt = 100
    max_job_history: PositiveInt = 1_000
    max_job_crashes: PositiveInt = 5
    max_cached_models: PositiveInt = 64
    max_cached_bytes: PositiveInt = 2 * GIB

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    access_log: bool = True

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets LABELSET_PORT=tcp://... in every pod beside a Service named labelset."""
        return _DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port

    @field_validator("store")
    @classmethod
    def _folder_or_bucket(cls, store: Path | str) -> Path | str:
        if isinstance(store, Path) or not re.match(r"\w+://", store):
            return Path(store)
        if not _BUCKET.fullmatch(store):
            raise ValueError(
                "must be a folder, or s3://bucket/prefix with only letters, digits and . _ = -"
            )
        return store.rstrip("/")

    @field_validator("database_url")
    @classmethod
    def _usable_database(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        text = url.get_secret_value() if url else ""
        if isinstance(info.data.get("store"), str) and not text.startswith("postgres"):
            raise ValueError("must name a PostgreSQL database when the store is a bucket")
        if text:
            from app.database_url import parse_database_url  # SQLAlchemy is slow to import

            parse_database_url(text)
        return url

    @model_validator(mode="after")
    def _share_memory(self) -> Self:
        if "max_memory_bytes" not in self.model_fields_set:
            # Not a default factory, as the field comes before `workers`.
            object.__setattr__(self, "max_memory_bytes", _memory_for_fits(self.workers))
        return self

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.predict_keys)

    def check_offered(self, encoder: str | None) -> None:
        """For an encoder that a request names."""
        if encoder and encoder_name(encoder) not in map(encoder_name, self.encoders):
            offered = (
                f"Choose from {listing(self.encoders)}"
                if self.encoders
                else "This server offers none"
            )
            raise RequestError(
                f"There is no encoder {show(encoder)}. {offered}; LABELSET_ENCODERS lists them."
            )

    def check_encoder(self, encoder: EncoderId | None) -> None:
        """For the encoder of a model."""
        if encoder and encoder.name not in map(encoder_name, self.encoders):
            raise EncoderUnavailableError(
                f"The model needs the encoder {show(encoder.name)}. Add it to LABELSET_ENCODERS, "
                "for the API and the workers."
            )
