"""Logs on stderr. An event is a short fixed message with named fields: `log.info("job started", extra={...})`."""

import json
import logging
from datetime import UTC, datetime

from service.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(head | fields | ({"traceback": trace} if trace else {}), default=str)
        pairs = "".join(f" {name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return f"{time} {level:<7} {message}{pairs}" + (f"\n{trace}" if trace else "")


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings.log_format == "json"))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    for package in ("service", "tuner", "tilewright"):
        logging.getLogger(package).setLevel(level)
