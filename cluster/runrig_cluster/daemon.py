"""What all of a cluster's processes have in common: their signals and their logging."""

import logging
import os
import signal

STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
RELOAD = signal.SIGUSR1  # stop the services, read the settings again, and start afresh
FOREGROUND = "RUNRIG_FOREGROUND"


def in_foreground() -> bool:
    return FOREGROUND in os.environ


def configure_logging() -> None:
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    quieten_libraries()


def quieten_libraries() -> None:
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    for name in ("aiormq", "aio_pika", "mqtt"):  # the bus says what matters, with no password
        logging.getLogger(name).setLevel(logging.CRITICAL)
