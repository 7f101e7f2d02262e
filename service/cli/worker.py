"""`tilewright worker` and `tilewright certificates`."""

from argparse import Namespace

from service import logs
from service.settings import Settings
from tuner.cluster import make_certificates, run_worker


def worker(arguments: Namespace, settings: Settings) -> None:
    logs.configure(settings)
    run_worker(
        arguments.addresses,
        settings.targets,
        certificates=settings.certificates,
        host=arguments.own_host,
        compiler=settings.compiler,
        folder=settings.home,
        extern_folder=settings.extern_folder,
        name=arguments.name,
    )


def certificates(arguments: Namespace, _: Settings) -> None:
    make_certificates(arguments.folder)
    print(f"Copy {arguments.folder} to each server and worker, and give it to them as --certificates. Keep it secret.")
