"""The parts that one worker's routes share."""

from starlette.requests import Request

from app.api.dispatch import Dispatcher
from app.api.holder import ModelHolder
from app.api.metrics import Metrics
from app.api.settings import ServiceSettings


class Service:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.holder = ModelHolder(settings, self.metrics)
        self.dispatcher = Dispatcher(self.holder, settings, self.metrics)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
