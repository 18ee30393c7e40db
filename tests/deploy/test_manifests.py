"""The chart, the plain manifests, the compose file, the unit and the Dockerfile, as far as they can be run here."""

import base64
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvwatch import __version__
from kvwatch.base.units import size_bytes
from kvwatch.cli.main import build_command
from kvwatch.cli.serving import host_and_port
from support.monitoring import DASHBOARDS, ROOT, RULES, load, tool
from support.processes import Daemon, free_port

CHART = ROOT / "deploy/helm/kvwatch"
COMPOSE = ROOT / "deploy/compose/compose.yaml"
UNIT = ROOT / "deploy/systemd/kvwatch.service"
JOINER_UNIT = UNIT.with_name("kvwatch-joiner.service")
PLAIN = sorted(ROOT.glob("deploy/kubernetes/*.yaml"))
DOCKERFILE = (ROOT / "Dockerfile").read_text()
EVERYTHING = {
    "image": {"pullSecrets": ["registry"]},
    "logs": {"extraHostPaths": ["/var/log/datasystem-sdk"]},
    "slow": ["10ms", "get=2ms"],
    "slo": ["get:p99<2ms"],
    "metrics": "lean",
    "lang": "zh",
    "extraArgs": ["--recorder-max-size=2GB"],
    "memoryBudgetMiB": 800,
    "pages": {"passwordSecret": "pages", "hostPort": True},
    "nodeSelector": {"role": "cache"},
    "tolerations": [{"operator": "Exists"}],
    "priorityClassName": "low",
    "podLabels": {"team": "cache"},
    "podAnnotations": {"note": "text"},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {
        "enabled": True,
        "runbookUrl": "https://wiki.example/kvwatch",
        "grafanaUrl": "https://grafana.example/",
        "thresholds": [{"name": "meta_queue", "op": "get", "value": 0.0075}, {"name": "min_requests", "value": 10**6}],
    },
    "dashboards": {"enabled": True},
    "nats": {"url": "tls://nats:4222", "authSecret": "a", "credsSecret": "b", "caSecret": "c", "tlsSecret": "d"},
    "joiners": {"count": 2, "extraArgs": ["--top-n=20"], "storage": {"className": "fast"}},
}
VALUES = {
    "defaults": {},
    "everything": EVERYTHING,
    "open pages": {"pages": {"open": True}},
    "a volume": {"joiners": {"storage": {"className": "fast"}}},
}


def helm(verb, values, *arguments, **options):
    return tool("helm", verb, *arguments, CHART, "--values=-", input=json.dumps(values), **options)


def render(values):
    return [each for each in yaml.safe_load_all(helm("template", values, "cache", "--namespace=storage")) if each]


def of_kind(resources, kind):
    return next(each for each in resources if each["kind"] == kind)


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


@pytest.fixture(scope="module")
def resources():
    """Of the chart with each set of values, and of the plain manifests."""
    plain = [each for path in PLAIN for each in yaml.safe_load_all(path.read_text()) if each]
    return plain + [each for values in VALUES.values() for each in render(values)]


def pods(resources):
    workloads = [each for each in resources if "template" in each.get("spec", {})]
    return [each["spec"]["template"] for each in workloads] + [each for each in resources if each["kind"] == "Pod"]


def kvwatch_containers(resources):
    return [each for pod in pods(resources) for each in pod["spec"]["containers"] if each["name"] == "kvwatch"]


def nats_listens(container):
    return [text for text in container["args"] if text.startswith("--nats-listen=")]


def secrets_used(resources):
    """The names of the Secrets that hold the pods' token and password."""
    tokens = {
        variable["valueFrom"]["secretKeyRef"]["name"]
        for container in kvwatch_containers(resources)
        for variable in container["env"]
        if variable["name"] == "KVWATCH_NATS_TOKEN"
    }
    volumes = [each for pod in pods(resources) for each in pod["spec"]["volumes"]]
    return tokens, {each["secret"]["secretName"] for each in volumes if each["name"] == "pages"}


def write_secrets(directory):
    """The files that the chart's Secrets hold, under the keys that values.yaml asks for."""
    texts = {"pages/password": "secret", "nats-creds/creds": "BEGIN NATS USER JWT\nBEGIN USER NKEY SEED\n"}
    certificate, key = directory / "nats-tls/tls.crt", directory / "nats-tls/tls.key"
    key.parent.mkdir(parents=True)
    tool("openssl", "req", "-x509", "-newkey=ed25519", "-nodes", "-subj=/CN=test", "-out", certificate, "-keyout", key)
    for name, text in (texts | {"nats-ca/ca.crt": certificate.read_text()}).items():
        (directory / name).parent.mkdir()
        (directory / name).write_text(text)


def start(home, arguments):
    """Runs a shipped command line for real, with its paths moved under `home` and its addresses to loopback."""

    def moved(text):
        option, _, value = text.rpartition("=") if text.startswith("--") else ("", "", text)
        if option == "--listen":
            host_and_port(value)
            value = "127.0.0.1:0"
        elif option == "--nats-listen":
            host_and_port(value)
            value = f"127.0.0.1:{free_port()}"
        elif option == "--nats":
            value = re.sub("//.*", f"//127.0.0.1:{free_port()}", value)
        elif value.startswith("/"):
            value = f"{home}{value}"
        return f"{option}={value}" if option else value

    write_secrets(home / "etc/kvwatch")
    if arguments[0] == "join" and not any(text.startswith(("--nats=", "--nats-listen=")) for text in arguments):
        arguments = [*arguments, "--nats-listen=127.0.0.1:4222"]
    command, *rest = map(moved, arguments)
    return Daemon(home, *rest, command=command)


@pytest.mark.parametrize("name", VALUES)
def test_helm_finds_no_fault_in_the_chart(name):
    assert "0 chart(s) failed" in helm("lint", VALUES[name], "--strict")


def test_every_resource_fits_the_schema_of_its_kind(tmp_path, resources):
    built_in = [each for each in resources if not each["apiVersion"].startswith("monitoring.coreos.com/")]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(built_in))

    verdicts = tool(Path(sys.executable).with_name("kubernetes-validate"), "--strict", tmp_path / "all.yaml")

    assert verdicts.count(" passed for resource ") == len(built_in)


def test_selectors_match_and_no_mount_or_probe_dangles(resources):
    for workload in (each["spec"] for each in resources if "template" in each.get("spec", {})):
        assert workload["selector"]["matchLabels"].items() <= workload["template"]["metadata"]["labels"].items()
        pod = workload["template"]["spec"]
        volumes = [each["name"] for each in pod["volumes"]]
        volumes += [each["metadata"]["name"] for each in workload.get("volumeClaimTemplates", [])]
        containers = pod["containers"] + pod.get("initContainers", [])
        assert sorted(volumes) == sorted({mount["name"] for each in containers for mount in each["volumeMounts"]})

    for container in kvwatch_containers(resources):
        mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
        for path in (text.rpartition("=")[2] for text in container["args"]):
            assert not path.startswith("/") or any(Path(path).is_relative_to(mount) for mount in mounts)
        port, *others = container["ports"]
        assert [f"--nats-listen=0.0.0.0:{each['containerPort']}" for each in others] == nats_listens(container)
        assert f"--listen=0.0.0.0:{port['containerPort']}" in container["args"]
        assert {value["httpGet"]["port"] for key, value in container.items() if "Probe" in key} <= {port["name"]}


def test_every_container_is_confined_and_has_room_for_its_budget(resources):
    for container in kvwatch_containers(resources):
        (budget,) = (text.partition("=")[2] for text in container["args"] if text.startswith("--max-memory="))
        for_nats = 256 << 20 if nats_listens(container) else 0
        assert size_bytes("", container["resources"]["limits"]["memory"]) == size_bytes("", budget) * 1.25 + for_nats
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert all(each["readOnly"] for each in container["volumeMounts"] if each["mountPath"].startswith("/logs"))


def test_the_daemonset_fits_the_datasystem_s_chart():
    pod = of_kind(render({}), "DaemonSet")["spec"]["template"]["spec"]

    host_paths = {each["hostPath"]["path"] for each in pod["volumes"] if "hostPath" in each}
    assert host_paths == {"/home/yuanrong/datasystem/logs", "/etc/localtime", "/var/lib/kvwatch"}
    assert pod["securityContext"]["runAsUser"] == 1002


def test_the_chart_gives_the_daemons_the_chosen_set_of_metrics(everything):
    (daemon,) = kvwatch_containers([of_kind(everything, "DaemonSet")])

    assert "--metrics=lean" in daemon["args"]


def test_joiners_cover_every_partition_behind_one_service():
    resources = render({"nats": {"url": "nats://nats:4222"}, "joiners": {"count": 3}})
    selector = of_kind(resources, "Service")["spec"]["selector"]

    served = [pod for pod in pods(resources) if selector.items() <= pod["metadata"]["labels"].items()]
    shares = [text for pod in served for text in pod["spec"]["containers"][0]["args"] if "--partition" in text]

    assert (len(served), shares) == (3, ["--partition=0/3", "--partition=1/3", "--partition=2/3"])
    assert len({json.dumps(each["spec"]["selector"]) for each in resources if "template" in each.get("spec", {})}) == 4


def test_by_default_the_agents_reach_one_joiner_that_runs_nats_and_needs_no_storage_class():
    resources = render({})
    service = of_kind(resources, "Service")
    (agent,) = kvwatch_containers([of_kind(resources, "DaemonSet")])

    selected = service["spec"]["selector"].items()
    (pod,) = (each["spec"] for each in pods(resources) if selected <= each["metadata"]["labels"].items())
    (joiner,) = pod["containers"]
    (port,) = (each for each in service["spec"]["ports"] if each["name"] == "nats")

    assert sorted(each["kind"] for each in resources) == ["DaemonSet", "Deployment", "Secret", "Service"]
    assert f"--nats=nats://{service['metadata']['name']}:{port['port']}" in agent["args"]
    assert {"name": port["targetPort"], "containerPort": 4222} in joiner["ports"]
    assert nats_listens(joiner) and joiner["env"] == agent["env"]
    assert pod["volumes"][0]["hostPath"]["path"] == "/var/lib/kvwatch-joiner" and pod["initContainers"]


def test_a_storage_class_gives_that_joiner_a_volume():
    resources = render(VALUES["a volume"])
    claim, pod = of_kind(resources, "PersistentVolumeClaim"), of_kind(resources, "Deployment")["spec"]["template"]

    assert {"name": "state", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}} in pod["spec"][
        "volumes"
    ]
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]["storage"]) == ("fast", "3Gi")


def test_each_install_gets_secrets_of_its_own():
    first, second = render({}), render({})
    values = [base64.b64decode(text) for each in (first, second) for text in of_kind(each, "Secret")["data"].values()]

    assert secrets_used(first) == ({of_kind(first, "Secret")["metadata"]["name"]},) * 2
    assert len(set(values)) == 4 and min(map(len, values)) >= 32


def test_nothing_is_generated_for_a_site_with_its_own_secrets_or_in_the_plain_manifests():
    own = render({"nats": {"authSecret": "a"}, "pages": {"passwordSecret": "b"}})
    plain = [each for path in PLAIN for each in yaml.safe_load_all(path.read_text()) if each]

    assert secrets_used(own) == ({"a"}, {"b"})
    assert "Secret" not in {each["kind"] for each in own + plain}


def test_every_variable_that_the_chart_sets_is_an_option_of_its_command(everything):
    commands = build_command().commands

    for container in kvwatch_containers(everything):
        options = {parameter.envvar for parameter in commands[container["args"][0]].params}
        assert "KVWATCH_NATS_PASSWORD" in {each["name"] for each in container["env"]} <= options


@pytest.mark.parametrize("values", [EVERYTHING, {"podMonitor": {"enabled": True}}], ids=["a site's NATS", "own NATS"])
def test_the_pod_monitor_selects_every_pod_and_names_a_job_that_the_rules_watch(values):
    resources = render(values)
    monitor = of_kind(resources, "PodMonitor")["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]

    for pod in pods(resources):
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert pod["spec"]["containers"][0]["ports"][0]["name"] == endpoint["port"]
    assert {"targetLabel": "job", "replacement": "cache-kvwatch"} in endpoint["relabelings"]


def test_the_chart_carries_the_rules_with_overrides_its_namespace_and_the_site_s_addresses(tmp_path, everything):
    linked = re.sub(
        r"http://localhost:3000/d/kvwatch-runbooks\?viewPanel=\d+", "https://wiki.example/kvwatch", RULES.read_text()
    )

    rules = of_kind(everything, "PrometheusRule")["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    overrides, *shipped = rules["groups"]

    tool("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert [(each["labels"], float(each["expr"][len("vector(") : -1])) for each in overrides["rules"]] == [
        ({"name": "meta_queue", "op": "get"}, 0.0075),
        ({"name": "min_requests"}, 10**6),
    ]
    expected = yaml.safe_load(linked.replace("http://localhost:3000", "https://grafana.example"))["groups"]
    for alert in (rule for group in expected for rule in group["rules"] if "alert" in rule):
        alert["labels"]["namespace"] = "storage"
        if link := alert["annotations"].get("incident_url"):
            to_joiner = '{{ if match "^cache-kvwatch-joiner" (label "instance" .) }}http://cache-kvwatch-joiners.storage.svc:9788'
            link = link.replace("http://", to_joiner + "{{ else }}http://")
            alert["annotations"]["incident_url"] = link.replace("/incidents/", "{{ end }}/incidents/")
    assert shipped == expected


@pytest.mark.parametrize(
    ("threshold", "complaint"),
    [
        ({"name": "meta_queu", "value": 1}, "there is no threshold meta_queu"),
        ({"name": "data_queue", "op": "set", "value": 1}, "there is no threshold data_queue for set"),
        ({"name": "error_ratio", "op": "get", "value": 1}, "there is no threshold error_ratio for get"),
        ({"name": "meta_queue", "value": "5ms"}, "the value of meta_queue must be a number"),
    ],
)
def test_the_chart_refuses_an_override_that_would_do_nothing(threshold, complaint):
    assert complaint in helm("template", {"prometheusRule": {"enabled": True, "thresholds": [threshold]}}, status=1)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"logs": {"hostpath": "/logs"}}, "hostpath"),
        ({"memoryBudgetMiB": "400Mi"}, "memoryBudgetMiB"),
        ({"nats": {"url": "nats://nats"}, "joiners": {"count": 33}}, "joiners.count"),
        ({"nats": {"caSecret": "ca"}}, "nats.caSecret needs nats.url"),
    ],
)
def test_the_chart_names_a_wrong_value(values, named):
    assert named in helm("template", values, status=1)


def test_the_chart_carries_the_dashboards(everything):
    data = of_kind(everything, "ConfigMap")["data"]

    assert {name.removesuffix(".json"): json.loads(text) for name, text in data.items()} == DASHBOARDS


def test_the_chart_and_the_examples_name_this_version():
    assert load(CHART / "Chart.yaml")["appVersion"] == __version__
    assert {tag for path in PLAIN for tag in re.findall(r"/kvwatch:([\w.]+)", path.read_text())} == {__version__}


def test_each_container_s_command_line_starts_and_answers_its_probes(tmp_path, resources):
    distinct = {tuple(each["args"]): each for each in kvwatch_containers(resources)}

    for number, (arguments, container) in enumerate(distinct.items()):
        with start(tmp_path / str(number), arguments).wait_until_ready() as daemon:
            for route in [
                "/metrics",
                *(value["httpGet"]["path"] for key, value in container.items() if "Probe" in key),
            ]:
                assert daemon.get(route)


def test_compose_accepts_its_file_and_every_mount_exists():
    services = yaml.safe_load(tool("docker-compose", "--file", COMPOSE, "config"))["services"]

    assert {"demo", "joiner", "prometheus", "alertmanager", "grafana"} <= services.keys()
    for service in services.values():
        sources = [volume.partition(":")[0] for volume in service.get("volumes", []) if ":" in volume]
        assert all(Path(source).exists() for source in sources if source.startswith("/"))
        assert all("127.0.0.1" in str(port) for port in service.get("ports", []))


def test_promtool_accepts_the_compose_configuration(tmp_path):
    (tmp_path / "rules.yaml").symlink_to(RULES)
    (tmp_path / "prometheus.yaml").write_text(COMPOSE.with_name("prometheus.yaml").read_text())

    assert "rules found" in tool("promtool", "check", "config", tmp_path / "prometheus.yaml")


def test_each_compose_command_line_starts(tmp_path):
    own = {name: each for name, each in load(COMPOSE)["services"].items() if "build" in each and "command" in each}

    assert "demo" in own
    for name, service in own.items():
        with start(tmp_path / name, service["command"]) as daemon:
            assert daemon.get("/healthz")


@pytest.mark.parametrize("unit", [UNIT, JOINER_UNIT], ids=lambda unit: unit.name)
def test_systemd_accepts_the_unit(tmp_path, unit):
    installed = str(Path(sys.executable).with_name("kvwatch"))
    (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/kvwatch/bin/kvwatch", installed))

    # It only warns about a key or a value that it does not know.
    assert unit.name not in tool("systemd-analyze", "verify", tmp_path / unit.name)


def test_the_two_units_find_each_other_with_the_example_configuration(tmp_path, monkeypatch):
    port = free_port()
    example = UNIT.with_name("kvwatch.toml").read_text().replace('"/home/', f'"{tmp_path}/home/')
    example = example.replace("# nats =", "nats =").replace("JOINER_HOST", "127.0.0.1").replace("0.0.0.0", "127.0.0.1")
    (tmp_path / "kvwatch.toml").write_text(example.replace(":4222", f":{port}"))
    monkeypatch.setenv("KVWATCH_NATS_TOKEN", "secret")

    def start_unit(unit):
        line = re.search(r"^ExecStart=(.*)", unit.read_text(), re.MULTILINE)[1]
        _, command, *rest = shlex.split(line.replace("/etc/kvwatch", str(tmp_path)).replace("/var/lib", str(tmp_path)))
        return Daemon(tmp_path / command, *rest, command=command)

    with start_unit(JOINER_UNIT) as joiner, start_unit(UNIT):
        joiner.wait_for("kvwatch_cluster_agents", 1, state="heard")


def test_the_unit_s_command_line_starts_with_the_example_configuration(tmp_path):
    _, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", UNIT.read_text(), re.MULTILINE)[1])
    config = tmp_path / "etc/kvwatch/kvwatch.toml"
    config.parent.mkdir(parents=True)
    config.write_text(UNIT.with_name("kvwatch.toml").read_text().replace('"/home/', f'"{tmp_path}/home/'))

    with start(tmp_path, arguments).wait_until_ready() as daemon:
        assert daemon.scrape().total("kvwatch_missing_paths") == 1


def test_the_image_s_command_line_starts_and_its_health_check_tells_up_from_down(tmp_path):
    health_check, command = (json.loads(text) for text in re.findall(r"CMD (\[.*\])", DOCKERFILE))

    def status(url):
        listen = {"KVWATCH_LISTEN": "0.0.0.0:" + url.rpartition(":")[2]}
        return subprocess.run([sys.executable, *health_check[1:]], env=listen, capture_output=True).returncode

    with start(tmp_path, command) as daemon:
        assert status(daemon.url) == 0
    assert status(daemon.url) == 1


def test_the_sidecar_is_the_user_who_owns_the_logs_of_the_deployment_chart_and_has_no_further_rights():
    """That chart's image sets no user, and `dscli` writes logs of mode 0600."""
    _, sidecar = load(ROOT / "deploy/kubernetes/sidecar.yaml")["spec"]["template"]["spec"]["containers"]
    rights = sidecar["securityContext"]

    assert (rights["runAsUser"], rights.get("runAsNonRoot"), rights["capabilities"]) == (0, None, {"drop": ["ALL"]})
    assert [each["readOnly"] for each in sidecar["volumeMounts"] if each["name"] == "logs"] == [True]
