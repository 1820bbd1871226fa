"""Whatever our own parsers are given, they answer or refuse. RETINAD_FUZZ sets how many seeded inputs each gets."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from test_wire import receive

from retinad.daemon import config
from retinad.daemon.config_file import TABLES, load_config
from retinad.errors import UsageError
from retinad.formats.names import natural_order
from retinad.formats.numbering import numbered_series, series_name
from retinad.store.layout import folder_name
from retinad.transport import wire
from retinad.transport.header import READERS

fuzzed = settings(max_examples=int(os.environ.get("RETINAD_FUZZ", 200)))

SCALARS = st.booleans() | st.integers() | st.integers(-2, 6) | st.floats() | st.text(max_size=8)


def values(*words):
    words = st.sampled_from(words)
    return st.recursive(
        st.booleans().flatmap(lambda is_word: words if is_word else SCALARS),
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=2),
        max_leaves=4,
    )


HEADER_VALUES = values("uint8", ">u2", "O", "V0", "u1,u1", "(2,)u1", "M8", "zyx", "yxc", "F", "2x2", "\ud800", "?")


@fuzzed
@given(st.dictionaries(st.sampled_from([*READERS, "msg"]), st.none() | HEADER_VALUES, max_size=3))
def test_any_header_gives_frames_or_a_refusal(fields):
    fields = {"dtype": "uint8", "shape": [2, 2]} | fields
    try:
        assert receive([json.dumps(fields).encode(), b"1234"]).frames.nbytes == 4
    except wire.Refusal as refusal:
        assert json.loads(wire.answer(wire.echo_of(fields), refusal))["error"]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


STEP_KEYS = ["processor", "step", "input", "channels", "name", "dtype", "timeout_s", "model", "desinusoid"]
KEYS_AFTER = {
    "": TABLES,
    "[output]": config.Output.model_fields,
    "[http]": config.Http.model_fields,
    "[restore]": config.Restore.model_fields,
    "[publish]": config.Endpoint.model_fields,
    "[[source]]": ["type", "path", "bind", "connect"],
    "[[source]]\nbind = 'tcp://127.0.0.1:1'": config.ZmqSource.model_fields,
    "[[source]]\npath = 'in'": config.WatchSource.model_fields,
    "[route.oct]": STEP_KEYS,
    "[[route.ao.step]]\nprocessor = 'ao-average'": STEP_KEYS,
}
CONFIG_VALUES = values(
    "none", "raw", "watch", "tcp://[::1]:²", "[::]:1", "(", "a{9999999999}", "~no one/a", "2x2", "u2"
)


@st.composite
def tables(draw):
    start = draw(st.sampled_from(list(KEYS_AFTER)))
    keys = draw(st.dictionaries(st.sampled_from(list(KEYS_AFTER[start])), CONFIG_VALUES, min_size=1, max_size=2))
    return "\n".join([start, *(f"{key} = {toml(value)}" for key, value in keys.items())])


SHIPPED = (Path(__file__).parents[1] / "config.toml").read_text()
TYPOS = st.builds(
    lambda at, typed, gone: SHIPPED[:at] + typed + SHIPPED[at + gone :],
    st.integers(0, len(SHIPPED)),
    st.text(max_size=2),
    st.integers(0, 9),
)


@fuzzed
@given(TYPOS | tables())
def test_any_config_loads_or_is_refused_by_its_name(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_text(text, encoding="utf-8")
    try:
        assert load_config(path).routes
    except UsageError as error:
        assert str(error).startswith(str(path))


NUMBERS = st.integers(0, 12).map(str) | st.from_regex(r"\d{1,45}", fullmatch=True)
PIECES = st.sampled_from(["", "-", "--", "+", ".", ",", "_", " ", "f", "ch", "T", ":", "²", "2026-01-02", "12.30.59"])
ENDINGS = st.sampled_from([".png", ".TIF", ".tiff", "", ".1"])


@st.composite
def names_alike(draw):
    """Names with the same text between other numbers, which is when they are compared."""
    pieces = draw(st.lists(PIECES | st.text(max_size=2), min_size=1, max_size=4))
    name = st.builds(
        lambda numbers, ending: "".join(map("".join, zip(pieces, numbers, strict=True))) + ending,
        st.lists(NUMBERS, min_size=len(pieces), max_size=len(pieces)),
        st.just(draw(ENDINGS)) | ENDINGS,
    )
    return draw(st.sets(name, max_size=6))


@fuzzed
@given(names_alike())
def test_any_file_names_get_one_place_each(names):
    found = numbered_series(names)
    assert sorted((name for series in found for name in series), key=natural_order) == sorted(names, key=natural_order)
    for series in found:
        assert len(set(series.values())) == len(series) and min(series.values()) == 0
        folder = folder_name(datetime.now(UTC), series_name(list(series)))
        assert not set(folder) & set('/\\:*?"<>|\0') and not folder.endswith((".", " "))
