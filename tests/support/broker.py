"""A real RabbitMQ with no cluster around it."""

import contextlib
import urllib.error
import urllib.request

from runrig_cluster import processes, rabbitmq
from runrig_cluster.settings import LOCAL, Settings
from runrig_shared.home import Home
from tests.support.waiting import until


@contextlib.contextmanager
def running_broker(folder):
    home, settings = Home(folder), Settings(owner="test", broker=LOCAL)
    settings.choose_ports()
    rabbitmq.install(print)
    started = [processes.start(home, program) for program in rabbitmq.programs(home, settings)]
    try:
        until(lambda: _answers(settings.broker_api_url), 120)
        yield settings
    finally:
        for process in reversed(started):
            process.kill()
            process.wait()


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True
