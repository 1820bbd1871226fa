"""The files in deploy/, against a real Prometheus and systemd's own checker."""

import http.client
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import retinad
from retinad.daemon.config_file import load_config
from retinad.daemon.local import free_ports
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume

DEPLOY = Path(__file__).parents[1] / "deploy"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@needs("promtool")
def test_the_scrape_config_and_every_alert():
    run("promtool", "check", "config", "prometheus.yml", cwd=DEPLOY / "prometheus")
    run("promtool", "test", "rules", "alerts_test.yml", cwd=DEPLOY / "prometheus")


def ask(port, query):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/api/v1/query?" + urlencode({"query": query}))
        return [
            value for series in json.load(connection.getresponse())["data"]["result"] for value in series["value"][1:]
        ]
    except (OSError, ValueError, KeyError):
        return []


@needs("prometheus")
def test_every_dashboard_query_and_alert_metric_has_data(make_daemon, tmp_path):
    daemon, (port, down) = make_daemon(oct="", ao="").start(), free_ports(2)
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "targets.yml").write_text(f'- targets: ["127.0.0.1:{daemon.http_port}"]')
    (folder / "prometheus.yml").write_text((folder / "prometheus.yml").read_text().replace("5s", "500ms"))
    panels = json.loads((DEPLOY / "grafana/dashboards/retinad.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m").replace("$__range", "5m")
        for panel in panels
        for target in panel["targets"]
    ]
    alerts = (folder / "alerts.yml").read_text().replace("(", " ").replace("[", " ").replace("{", " ")
    queries += {word for word in alerts.split() if word.startswith("retinad_")}
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as prometheus:
        try:
            daemon.wait_for(lambda: ask(port, 'up{job="retinad"}') == ["1"], "a scrape")
            with retinad.Publisher(daemon.address) as publisher:
                publisher.send(np.stack(list(oct_volume(4, 64, 96))), "a", count=4)
                publisher.send(np.stack(list(ao_video(4, 64, 64))), "b", count=4, modality="ao")
            daemon.wait_for(lambda: ask(port, "sum(retinad_frames_restored_total)") == ["8"], "a later scrape")
            assert [query for query in queries if set(ask(port, query)) <= {"NaN"}] == []
            assert ask(port, queries[0]) == ["1"]
            (folder / "targets.yml").write_text(f'- targets: ["127.0.0.1:{daemon.http_port}", "127.0.0.1:{down}"]')
            daemon.wait_for(lambda: ask(port, queries[0]) == ["0"], "a red first panel, with one of two rigs down")
        finally:
            prometheus.terminate()
    run("promtool", "check", "metrics", input=daemon.get("/metrics")[1])


@needs("systemd-analyze")
def test_the_systemd_unit(tmp_path):
    unit = (DEPLOY / "systemd/retinad.service").read_text()
    (tmp_path / "retinad.service").write_text(unit.replace("/opt/retinad/bin/retinad", sys.executable))
    assert all(re.search(f"^{key}=.*modprobe@nvidia_uvm", unit, re.MULTILINE) for key in ("Wants", "After"))
    run("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "retinad.service")
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", tmp_path / "retinad.service")


@pytest.mark.parametrize("folder", ["systemd", "docker"])
def test_the_deployed_configs_load(folder):
    assert load_config(DEPLOY / folder / "config.toml").sources[0].address.endswith(":5555")


def test_only_grafanas_own_start_needs_its_password():
    text = (DEPLOY / "docker/compose.yaml").read_text()
    assert not re.search(r"(?<!\$)\$\{\w+:?\?", text)  # Compose would demand such a variable for every command
    *shell, script = yaml.safe_load(text)["services"]["grafana"]["entrypoint"]
    command = [*shell, script.replace("$$", "$").replace("/run.sh", "echo started")]
    assert "set GRAFANA_PASSWORD" in subprocess.run(command, env={}, capture_output=True, text=True).stderr
    run(*command, env={"GF_SECURITY_ADMIN_PASSWORD": "secret"})


def test_the_windows_service_has_few_rights_and_writes_nothing_beside_its_code():
    service = ElementTree.parse(DEPLOY / "windows/retinad-service.xml")
    assert service.findtext("serviceaccount/user") == "LocalService"
    assert all(
        path.startswith("%ProgramData%") for path in (service.findtext("logpath"), service.find("env").get("value"))
    )
