"""Opening the data folder and the database that the settings name."""

from db.database import Database
from db.schema import open_database
from service.settings import Settings


def open_storage(settings: Settings) -> Database:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return open_database(settings.database)
