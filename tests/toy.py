"""retinad with one more processor, whose arithmetic is trivial and whose faults can be ordered.

Importing this file registers it. Running it is the `retinad` command; a route's process imports it again.
"""

import os
import time
from typing import Literal

import numpy as np

from retinad.processors.base import Processor
from retinad.processors.registry import BUILT_IN
from retinad.settings import Settings


class ToySettings(Settings):
    gain: float = 1.0
    delay_s: float = 0.0
    poison: int | None = None  # a frame that starts with this value is fatal
    death: Literal["raise", "exit"] = "raise"
    model: str | None = None  # a file whose text stands in for a model's hash


class Toy(Processor):
    settings_type = ToySettings
    neighbours = 2

    def __init__(self, settings):
        super().__init__(settings)
        if settings.model:
            with open(settings.model) as file:  # noqa: PTH123
                self.model_sha256 = file.read()

    def prepare(self, frame):
        if frame.flat[0] == self.settings.poison:
            if self.settings.death == "exit":
                os._exit(13)
            raise ArithmeticError("poisoned")
        return frame.astype(np.float32)

    def restore(self, window):
        time.sleep(self.settings.delay_s)
        return np.float32(self.settings.gain) * sum(
            weight * frame for weight, frame in enumerate(window, 1) if frame is not None
        )


BUILT_IN["toy"] = f"{__name__}:Toy"

if __name__ == "__main__":
    from retinad.cli import main

    main()
