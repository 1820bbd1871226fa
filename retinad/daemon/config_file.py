"""Read config.toml, and name the line of whatever is wrong in it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from retinad.daemon.config import (
    BACKSLASH_ADVICE,
    Config,
    Http,
    Output,
    Restore,
    Route,
    WatchSource,
    ZmqSource,
    resolve,
)
from retinad.engine.recipes import step_from, step_names
from retinad.errors import UsageError, cause_of
from retinad.processors.registry import BUILT_IN, DEFAULT_PROCESSORS, FILE_SETTINGS, RECORD_ONLY, look_for_code_in
from retinad.settings import SettingError, SettingsT, parse, unknown
from retinad.store.attributes import Step
from retinad.transport.endpoint import Endpoint
from retinad.transport.wire import DEFAULT_ADDRESS

DEFAULT_FILE = Path("config.toml")
TABLES = ("output", "http", "restore", "publish", "source", "route")


def load_config(path: Path | None) -> Config:
    """Without a path: config.toml in the current folder if there is one, or else the defaults."""
    if path is None and not DEFAULT_FILE.exists():
        return _File(DEFAULT_FILE, "").config()
    path = path or DEFAULT_FILE
    try:
        return _File(path, path.read_text(encoding="utf-8-sig")).config()
    except OSError as error:
        raise UsageError(f"cannot read the config: {cause_of(error)}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: the text is not UTF-8; save the file with the encoding UTF-8") from None


class _File:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.lines = path, text.split("\n")
        try:
            self.tables = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(self._explain_syntax(str(error))) from None

    def _explain_syntax(self, message: str) -> str:
        place = re.search(r" \(at line (\d+).*\)$", message)
        number = int(place[1]) if place else len(self.lines)
        line, cause = self.lines[number - 1], message[: place.start() if place else None]
        if re.search(r'"[^"]*\\', line):
            cause = BACKSLASH_ADVICE
        elif re.search("[\u2018\u2019\u201c\u201d]", line.partition("#")[0]):
            cause = 'it has curly quotes; type straight ones, like "this"'
        elif odd := re.search("[\u00a0\u200b\u3000\ufeff]", line):
            cause = f"it has an invisible character (U+{ord(odd[0]):04X}) at column {odd.start() + 1}; retype the line"
        elif cause == "Invalid value":
            cause = 'the value is not valid; text needs "quotes", and true and false are lower-case'
        return f"{self.path}, line {number}: {cause}"

    def _at(self, table: str, key: str | None = None, ordinal: int = 0) -> str:
        """The file, and the line of a table or of one of its keys."""
        heading = rf"\s*\[+\s*{re.escape(table)}\s*[].]|\s*{re.escape(table)}\s*="
        starts = [number for number, line in enumerate(self.lines) if re.match(heading, line)]
        if ordinal >= len(starts):
            return str(self.path)
        numbers = range(starts[ordinal], len(self.lines))
        keyed = (number for number in numbers if key and re.match(rf"\s*{re.escape(key)}\s*=", self.lines[number]))
        return f"{self.path}, line {next(keyed, starts[ordinal]) + 1}"

    def _table(self, name: str, values: Any, ordinal: int = 0) -> dict[str, Any]:
        """A table's values, with its paths starting at this file's folder."""
        if not isinstance(values, dict):
            raise UsageError(f"{self._at(name, None, ordinal)}: {name} must be a table, written [{name}]")
        table = dict(values)
        for key, value in table.items():
            is_model_file = key == "model" and re.search(r"[/\\\x00-\x1f]|\.onnx$", str(value), re.IGNORECASE)
            try:
                if key == "allowed_keys":
                    table[key] = [self._path(item) for item in (value if isinstance(value, list) else [value])]
                elif (
                    key in ("path", "secret_key")
                    or (key in FILE_SETTINGS and str(table.get("processor")) in BUILT_IN)
                    or is_model_file
                ):
                    table[key] = self._path(value)
            except ValueError as error:
                raise UsageError(f"{self._at(name, key, ordinal)}: {error}") from None
        return table

    def _path(self, value: Any) -> Any:
        return str(resolve(value, self.path.parent)) if isinstance(value, str) else value

    def _parse(self, model: type[SettingsT], name: str, values: Any, ordinal: int = 0) -> SettingsT:
        try:
            return parse(model, self._table(name, values, ordinal), f"in [{name}]")
        except SettingError as error:
            raise UsageError(f"{self._at(name, error.key, ordinal)}, {error}") from None

    def config(self) -> Config:
        tables = self.tables
        for name in tables:
            if name not in TABLES:
                raise UsageError(f"{self._at(name)}: {unknown('table', name, TABLES)}")
        sources = tables.get("source", [{"bind": DEFAULT_ADDRESS}])
        config = Config(
            output=self._parse(Output, "output", {"path": "scans"} | self._table("output", tables.get("output", {}))),
            http=self._parse(Http, "http", tables.get("http", {})),
            restore=self._parse(Restore, "restore", tables.get("restore", {})),
            publish=self._parse(Endpoint, "publish", tables["publish"]) if "publish" in tables else None,
            sources=[self._source(*item) for item in enumerate(sources if isinstance(sources, list) else [sources])],
            routes=self._routes(self._table("route", tables.get("route", {}))),
        )
        self._check_sources(config)
        look_for_code_in(self.path.parent)
        return config

    def _source(self, ordinal: int, values: Any) -> ZmqSource | WatchSource:
        table = self._table("source", values, ordinal)
        kind = table.get("type", "watch" if "path" in table else "zmq")
        if kind == "watch":
            return self._parse(WatchSource, "source", {"name": str(values.get("path"))} | values, ordinal)
        if kind == "zmq":
            name = str(table.get("bind") or table.get("connect"))
            return self._parse(ZmqSource, "source", {"name": name} | values, ordinal)
        raise UsageError(f"{self._at('source', 'type', ordinal)}: {unknown('type', str(kind), ['zmq', 'watch'])}")

    def _routes(self, tables: dict[str, Any]) -> dict[str, Route]:
        routes = {modality: Route((Step(processor=processor),)) for modality, processor in DEFAULT_PROCESSORS.items()}
        for modality, values in tables.items():
            if not isinstance(values, dict):
                raise UsageError(f"{self._at('route', modality)}: a route is named for its modality, as in [route.oct]")
            routes[modality.lower()] = self._route(
                f"route.{modality}", dict(values), DEFAULT_PROCESSORS.get(modality.lower())
            )
        return routes

    def _route(self, name: str, values: dict[str, Any], default: str | None) -> Route:
        """A route's table is its one step, or holds a list of steps."""
        timeout_s, listed = values.pop("timeout_s", None), values.pop("step", None)
        if timeout_s is not None and (not isinstance(timeout_s, int | float) or not timeout_s > 0):
            raise UsageError(f"{self._at(name, 'timeout_s')}: timeout_s must be a number of seconds above 0")
        if listed is None:
            steps = [self._step(name, values, 0, default)]
        elif values or not isinstance(listed, list):
            cause = (
                f"{next(iter(values))!r} belongs in one of its steps"
                if values
                else f"a step is written [[{name}.step]]"
            )
            raise UsageError(f"{self._at(name, next(iter(values), None))}, in [{name}]: {cause}")
        else:
            steps = [self._step(f"{name}.step", each, ordinal, None) for ordinal, each in enumerate(listed)]
        where = f"{self._at(name)}, in [{name}]"
        try:
            step_names(steps)
        except SettingError as error:
            raise UsageError(f"{where}: {error}") from None
        return Route(() if steps == [Step(processor=RECORD_ONLY)] else tuple(steps), timeout_s, where)

    def _step(self, name: str, values: Any, ordinal: int, default: str | None) -> Step:
        keys = self._table(name, values, ordinal)
        processor = keys.pop("processor", default)
        if not isinstance(processor, str):
            cause = unknown("key", next(iter(keys)), ["processor"]) if keys else "it needs a processor"
            raise UsageError(f"{self._at(name, None, ordinal)}, in [{name}]: {cause}")
        try:
            step = step_from(processor, keys)
            if processor == RECORD_ONLY and (key := next(iter(step.settings), None)):
                raise SettingError(f"unknown key {key!r}; processor 'none' has no settings", key)
        except SettingError as error:
            raise UsageError(f"{self._at(name, error.key, ordinal)}, in [{name}]: {error}") from None
        return step

    def _check_sources(self, config: Config) -> None:
        names = [source.name for source in config.sources]
        for ordinal, source in enumerate(config.sources):
            if source.modality not in config.routes:
                cause = unknown("modality", source.modality, config.routes)
                raise UsageError(f"{self._at('source', 'modality', ordinal)}: {cause} (a new one needs a [route])")
            if source.name in names[:ordinal]:
                raise UsageError(f"{self._at('source', None, ordinal)}: there are two sources named {source.name!r}")
            if isinstance(source, WatchSource) and source.path.resolve() == config.output.path.resolve():
                raise UsageError(f"{self._at('source', 'path', ordinal)}: the watched folder is also the output folder")
