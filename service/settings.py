"""Every setting. Each is read from the environment as TILEWRIGHT_ and its name in capitals."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, DirectoryPath, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from compiler.graph.limits import MODEL_BYTES
from service.schemas import TargetName

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _listed(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILEWRIGHT_", env_ignore_empty=True, frozen=True)

    home: Folder = Path("~/.tilewright")
    database_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    cluster: str | None = None
    certificates: Folder | None = None
    targets: Annotated[list[TargetName] | None, NoDecode, BeforeValidator(_listed)] = None
    compiler: str | None = None
    extern_folder: Annotated[DirectoryPath, AfterValidator(Path.resolve)] | None = None
    searches: PositiveInt = 4
    warm_searches: PositiveInt = 2
    max_body_bytes: PositiveInt = 1 << 20
    max_model_bytes: int = Field(MODEL_BYTES, ge=1, le=MODEL_BYTES)
    max_queued_jobs: PositiveInt = 1000
    max_trials: int = Field(100_000, ge=1, lt=2**31)
    max_seconds: PositiveFloat = 24 * 3600.0
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    server: str | None = None
    token: SecretStr | None = None

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{quote(str(self.home))}/tilewright.db"

    @property
    def externs(self) -> str | None:
        return str(self.extern_folder) if self.extern_folder else None
