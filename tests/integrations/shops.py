"""Envs for the servers and commands that the integration tests start."""

import os
from pathlib import Path

from reflexion_gym import ServiceError
from tests.toys import GuessEnv


class Watched(GuessEnv):
    """It keeps its answer in `info`, leaves a file when it is closed, and has an outage on request."""

    def __init__(self):
        super().__init__(tasks=40)

    def extra_info(self):
        return {"gold": f"GOLD {self.answer}"}

    def act(self, command):
        if command == "break":
            raise ServiceError(f"GOLD {self.answer} in /private/file")
        return super().act(command)

    def close(self):
        Path(f"closed-{os.urandom(4).hex()}").touch()
