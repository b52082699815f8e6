"""`pi.models`: the choice behind /model and /thinking."""

from collections.abc import Sequence

from jackline_protocol._messages import Strict
from jackline_protocol._ops import Op

from .._agent import Agent, Transcript
from .._hosting import Caller, Change, Service, Session, read, transactional
from .mirror import Mirror
from .shapes import Json, harmless, model_reference


class Model(Strict):
    provider: str
    model_id: str


class Models(Service):
    service_id = "pi.models"

    def __init__(self, session: Session, offered: Sequence[str]) -> None:
        self._agent = session.service(Agent)
        transcript = session.service(Transcript)
        self.state = Mirror(transcript.state, lambda: _ModelsView(self._agent, offered))

    @transactional
    async def select(self, caller: Caller, change: Change, model: Model) -> None:
        await self._agent.configure(caller, change, {"model": f"{model.provider}:{model.model_id}"})

    @transactional
    async def selectThinking(self, caller: Caller, change: Change, level: str) -> None:
        await self._agent.configure(caller, change, {"thinking": None if level == "default" else level})

    @read
    def getThinkingLevels(self) -> list[str]:
        return ["default", "off", "low", "medium", "high"]


class _ModelsView:
    def __init__(self, agent: Agent, offered: Sequence[str]) -> None:
        self._agent = agent
        self._offered = offered
        self._settings = agent.settings

    def first(self) -> Json:
        model = self._settings.model
        names = dict.fromkeys(filter(None, [*self._offered, model]))
        value: Json = harmless(
            {
                "catalog": {"availableModels": [model_reference(name) | {"name": name} for name in names]},
                "configuration": {
                    "model": model_reference(model) if model else None,
                    "thinkingLevel": self._settings.thinking or "default",
                },
                "refresh": {"status": "idle"},
            }
        )
        return value

    def follow(self, ops: Sequence[Op]) -> list[Op]:
        if self._settings is self._agent.settings:
            return []
        self._settings = self._agent.settings
        return [("r", self.first())]
