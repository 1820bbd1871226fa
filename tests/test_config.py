from pathlib import Path

import pytest
from support import cli

from retinad.daemon.config_file import load_config
from retinad.errors import UsageError

SHIPPED = (Path(__file__).parents[1] / "config.toml").read_text()


def load(folder, text, encoding="utf-8"):
    (folder / "config.toml").write_bytes(text.encode(encoding))
    return load_config(folder / "config.toml")


def test_the_shipped_config_means_the_same_as_notepad_saves_it(tmp_path):
    config = load(tmp_path, SHIPPED)
    assert (config.output.path, config.sources[1].path) == (tmp_path / "scans", tmp_path / "incoming")
    assert [step.processor for route in config.routes.values() for step in route.steps] == [
        "mwnnm",
        "ao-average",
        "ao-cnn",
        "cones",
    ]
    assert load(tmp_path, SHIPPED.replace("\n", "\r\n"), "utf-8-sig") == config


def test_an_empty_config_is_the_defaults(tmp_path):
    config = load(tmp_path, "")
    assert (config.sources[0].bind, config.http.listen) == ("tcp://127.0.0.1:5555", "127.0.0.1:9410")


def test_paths_start_at_the_file(tmp_path):
    config = load(tmp_path, "[output]\npath = 'data\\scans'\n[route.ao]\nmodel = 'nets/own.onnx'")
    assert config.output.path == tmp_path / "data" / "scans"
    assert config.routes["ao"].steps[0].settings == {"model": str(tmp_path / "nets" / "own.onnx")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[output]\npth = "a"', r"line 2.*'pth'; did you mean 'path'"),
        ("\n[ouput]", r"line 2.*did you mean 'output'"),
        ('[output]\npath = "D:\\scans"', r"line 2.*single quotes"),
        ('[output]\npath = "D:\\temp\\new"', r"line 2.*single quotes"),
        ("[output]\npath = \u201cscans\u201d", r"line 2.*curly"),
        ("[output]\npath = scans", r"line 2.*quotes"),
        ('[[source]]\npath = "a"\n[[source]]\nbind = "tcp://127.0.0.1:1"\nsocket = "rep"', r"line 5.*'router'"),
        ('[[source]]\nbind = "127.0.0.1:5555"', r"line 2.*looks like tcp://"),
        ('[[source]]\ntype = "zmq"', r"line 1.*bind or connect"),
        ('[[source]]\ntype = "folder"', r"line 2.*watch"),
        ('[[source]]\npath = "a"\nmodality = "octt"', r"line 3.*did you mean 'oct'"),
        ('[[source]]\npath = "scans"', r"line 2.*also the output"),
        ('[[source]]\nbind = "tcp://*:5555"', r"line 1.*allow_unencrypted"),
        ('[publish]\nbind = "tcp://0.0.0.0:5556"', r"line 1.*allow_unencrypted"),
        ('[route]\nprocessor = "none"', r"line 2.*\[route.oct\]"),
        ('[route.oct]\nprocessor = "none"\ngain = 2', r"line 3.*'gain'"),
        ('[http]\nlisten = "9410"', r"line 2.*host and a port"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, text)


def test_other_encodings_are_named(tmp_path):
    with pytest.raises(UsageError, match=r"line 2.*UTF-8"):
        load(tmp_path, "[output]\n# 3.9 µm", "cp1252")


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ('processor = "mwnm"', "did you mean 'mwnnm'"),
        ('processor = "toy"\ngian = 2', "did you mean 'gain'"),
        ('processor = "ao-cnn"\nmodel = "absent.onnx"', "absent.onnx"),
    ],
)
def test_a_wrong_route_stops_the_daemon_at_its_start(make_daemon, route, message):
    said = cli("run", "--config", make_daemon(oct=route).folder / "config.toml", status=2).stderr
    assert message in said.splitlines()[-1] and "config.toml, line" in said
