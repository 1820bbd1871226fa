"""A lab's plain function, from one 2-D float32 frame to one. Its keywords are its settings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from retinad.arrays import Image, Pixels
from retinad.processors.base import Output, Processor
from retinad.settings import SettingError, Settings, unknown


class Keywords(Settings, extra="allow"):
    pass


class Function(Processor[Image]):
    def __init__(self, function: Callable[..., Any], keywords: Mapping[str, Any], where: str) -> None:
        super().__init__(Keywords(**keywords))
        self.function, self._keywords = function, keywords
        try:
            signature = inspect.signature(function)
        except ValueError:  # one that is written in C may not tell
            return
        try:
            signature.bind(None, **keywords)
        except TypeError as error:
            known = list(signature.parameters)[1:]
            wrong = next((key for key in keywords if key not in known), None)
            raise SettingError(f"{where}: {unknown('key', wrong, known) if wrong else error}", wrong) from None

    def restore(self, window: Sequence[Image | None]) -> Pixels | Output:
        assert window[0] is not None
        return self.function(window[0].copy(), **self._keywords)  # type: ignore[no-any-return]
