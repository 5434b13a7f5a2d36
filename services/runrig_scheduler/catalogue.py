"""What a scheduler has heard of apps: their versions, their speeds and the plan classes."""

from collections import defaultdict

from runrig_scheduler.versions import Catalogue
from runrig_shared.config import parse_config
from runrig_shared.events.census import SpeedsChanged
from runrig_shared.events.feeder import AppsChanged, ConfigChanged


class Cataloguer:
    def __init__(self) -> None:
        self.catalogue: Catalogue | None = None  # None while there are no apps
        self._apps, self._speeds, self._config = AppsChanged(), SpeedsChanged(), ""

    def take(self, event: AppsChanged | SpeedsChanged | ConfigChanged) -> None:
        before = (self._apps.versions, self._speeds.versions, self._config)
        match event:
            case AppsChanged():
                self._apps = event
            case SpeedsChanged():
                self._speeds = event
            case ConfigChanged():
                self._config = event.text
        if not self._apps.versions:
            self.catalogue = None
        elif before != (self._apps.versions, self._speeds.versions, self._config):
            versions = defaultdict(list)
            for version in self._apps.versions:
                versions[version.app].append(version)
            config, paces = parse_config(self._config), dict(self._speeds.versions)
            self.catalogue = Catalogue(config, dict(versions), paces)
