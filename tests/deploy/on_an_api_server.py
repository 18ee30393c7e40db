"""The chart and the plain manifests on a real Kubernetes API server, with its controllers. About half a minute.

The controllers make the pods, so these pass validation and admission too. There is no kubelet: no container starts.
The file's name keeps it out of the default run. It needs `etcd`, `helm` and `openssl` on PATH, and Kubernetes:

    micromamba create -p /tmp/kubernetes -c conda-forge kubernetes-server kubernetes-client
    PATH=/tmp/kubernetes/bin:$PATH pytest tests/deploy/on_an_api_server.py

The Prometheus Operator's kinds are stand-ins that take any fields. To check against the real ones, set OPERATOR_CRDS
to the directory `example/prometheus-operator-crd` of its source.
"""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from support.monitoring import DASHBOARDS, ROOT, tool
from support.processes import eventually, free_port

CHART = ROOT / "deploy/helm/kvwatch"
PLAIN = ROOT / "deploy/kubernetes"
OPERATOR_GROUP = "monitoring.coreos.com"
OPERATOR_KINDS = {"podmonitors": "PodMonitor", "prometheusrules": "PrometheusRule"}
CLUSTER_MODE = {
    "image": {"pullSecrets": ["registry"]},
    "logs": {"extraHostPaths": ["/var/log/datasystem-sdk"]},
    "pages": {"passwordSecret": "pages", "hostPort": True},
    "tolerations": [{"operator": "Exists"}],
    "podMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True, "thresholds": [{"name": "error_ratio", "value": 0.05}]},
    "dashboards": {"enabled": True},
    "nats": {"url": "tls://nats:4222", "authSecret": "a", "credsSecret": "b", "caSecret": "c", "tlsSecret": "d"},
}


class Kubernetes:
    """Clients of the test's own server. They get none of the user's settings, so they cannot reach another cluster."""

    def __init__(self, home):
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "kubeconfig")}

    def kubectl(self, *arguments, **options):
        return tool("kubectl", *arguments, env=self.environment, **options)

    def helm(self, *arguments, **options):
        return tool("helm", *arguments, env=self.environment, **options)

    def is_ready(self):
        asked = subprocess.run(["kubectl", "get", "--raw=/readyz"], env=self.environment, capture_output=True)
        return asked.returncode == 0

    def create(self, api_version, kind, name, **fields):
        resource = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "--filename=-", input=json.dumps(resource))

    def namespace(self, name, security_level):
        self.create("v1", "Namespace", name)
        self.kubectl("label", "namespace", name, f"pod-security.kubernetes.io/enforce={security_level}")
        return name

    def install(self, release, namespace, values):
        command = ["upgrade", "--install", release, CHART, "--namespace", namespace, "--values=-"]
        assert "warning" not in self.helm(*command, input=json.dumps(values)).lower()  # such as of an unknown field

    def items(self, kinds, namespace, *options):
        return json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output=json", *options))["items"]

    def wait_for_pods(self, namespace, count, selector="app.kubernetes.io/name=kvwatch"):
        def pods():
            refusals = self.items("events", namespace, "--field-selector=reason=FailedCreate")
            assert not [each["message"] for each in refusals]
            found = self.items("pods", namespace, "--selector", selector)
            return len(found) == count and found

        return eventually(pods, every_s=1)


def write_kubeconfig(home, port):
    token = secrets.token_hex()
    (home / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(home / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (home / "kubeconfig").touch(0o600)
    (home / "kubeconfig").write_text(json.dumps(config))


def add_operator_kinds(kubernetes):
    for plural, kind in OPERATOR_KINDS.items():
        if directory := os.environ.get("OPERATOR_CRDS"):
            kubernetes.kubectl("create", "--filename", f"{directory}/{OPERATOR_GROUP}_{plural}.yaml")
            continue
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": OPERATOR_GROUP, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        kubernetes.create(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{OPERATOR_GROUP}", spec=spec
        )
    kubernetes.kubectl("wait", "--for=condition=Established", "crd", "--all")


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """A control plane on loopback, with one node that exists only as a record."""
    home = tmp_path_factory.mktemp("kubernetes")
    kubernetes, port = Kubernetes(home), free_port()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    write_kubeconfig(home, port)
    tool("openssl", "genrsa", "-out", home / "accounts.key", 2048)

    def start(program, *arguments):
        with (home / f"{program}.log").open("w") as log:
            options = {"cwd": home, "env": kubernetes.environment, "stdout": log, "stderr": log}
            process = running.enter_context(subprocess.Popen([program, *arguments], **options))
        running.callback(process.kill)
        return process

    def is_ready():
        assert server.poll() is None, (home / "kube-apiserver.log").read_text()
        return (home / "apiserver.crt").exists() and kubernetes.is_ready()

    with ExitStack() as running:
        start(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",  # it refuses a loopback address
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # These wait for a kubelet, and for each namespace's service account.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        )
        eventually(is_ready, every_s=1)
        start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=daemonset,statefulset,deployment,replicaset",
        )
        kubernetes.create("v1", "Node", "node-0")
        add_operator_kinds(kubernetes)
        yield kubernetes


def test_the_chart_s_defaults_give_an_agent_and_a_joiner_without_a_storage_class(kubernetes):
    namespace = kubernetes.namespace("defaults", "privileged")

    kubernetes.install("kvwatch", namespace, {})

    pods = kubernetes.wait_for_pods(namespace, 2)
    assert sorted(pod["spec"]["containers"][0]["args"][0] for pod in pods) == ["join", "run"]
    assert not kubernetes.items("persistentvolumeclaims", namespace)


def test_the_generated_secrets_survive_upgrades(kubernetes):
    namespace = kubernetes.namespace("secrets", "privileged")

    def generated():
        (secret,) = kubernetes.items("secrets", namespace, "--selector=app.kubernetes.io/name=kvwatch")
        return secret["data"]

    kubernetes.install("kvwatch", namespace, {})
    first = generated()

    assert first.keys() == {"token", "password"}
    for values in ({"lang": "zh"}, {"joiners": {"storage": {"className": "fast"}}}, {"pages": {"open": True}}, {}):
        kubernetes.install("kvwatch", namespace, values)
        assert generated() == first


def test_a_release_with_the_longest_name_is_moved_to_the_site_s_nats_grown_and_removed(kubernetes):
    namespace, release = kubernetes.namespace("cluster", "privileged"), "r" * 53
    kubernetes.install(release, namespace, {})

    for joiners in (2, 3):
        kubernetes.install(release, namespace, CLUSTER_MODE | {"joiners": {"count": joiners}})
        kubernetes.wait_for_pods(namespace, joiners, "kvwatch-partition")

    assert len(kubernetes.items("persistentvolumeclaims", namespace)) == 3
    (dashboards,) = kubernetes.items("configmaps", namespace)
    assert len(dashboards["data"]) == len(DASHBOARDS)
    kinds = "daemonsets,deployments,statefulsets,services,configmaps,podmonitors,prometheusrules"
    assert len(kubernetes.items(kinds, namespace)) == 8
    kubernetes.helm("uninstall", release, "--namespace", namespace)
    assert not kubernetes.items(kinds, namespace)


def test_the_rendered_chart_fits_kubectl_apply(kubernetes):
    """`kubectl apply` copies each resource into an annotation, whose size is limited."""
    namespace = kubernetes.namespace("rendered", "privileged")
    values = json.dumps(CLUSTER_MODE)
    rendered = kubernetes.helm("template", "cache", CHART, "--namespace", namespace, "--values=-", input=values)

    kubernetes.kubectl("apply", "--warnings-as-errors", "--filename=-", input=rendered)

    kubernetes.wait_for_pods(namespace, 3)


def test_a_namespace_that_forbids_host_paths_refuses_the_pod(kubernetes):
    namespace = kubernetes.namespace("baseline", "baseline")

    kubernetes.helm("install", "kvwatch", CHART, "--namespace", namespace)

    with pytest.raises(AssertionError, match="hostPath"):
        kubernetes.wait_for_pods(namespace, 2)


def test_the_plain_manifests_apply(kubernetes):
    for path in sorted(set(PLAIN.glob("*.yaml")) - {PLAIN / "sidecar.yaml"}):
        kubernetes.kubectl("apply", "--warnings-as-errors", "--filename", path)

    kubernetes.wait_for_pods("default", 2)
    assert len(kubernetes.items("podmonitors,prometheusrules", "default")) == 2


def test_the_sidecar_joins_a_worker_whose_pod_stays_guaranteed(kubernetes):
    namespace, name = kubernetes.namespace("sidecar", "privileged"), "kvcache-worker"
    worker = {"name": name, "image": "worker", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [worker]}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace}}
    deployment["spec"] = {"selector": {"matchLabels": {"app": name}}, "template": template}
    kubernetes.kubectl("create", "--filename=-", input=json.dumps(deployment))
    kubernetes.wait_for_pods(namespace, 1, f"app={name}")

    kubernetes.kubectl("patch", "deployment", name, "--namespace", namespace, "--patch-file", PLAIN / "sidecar.yaml")

    pods = kubernetes.wait_for_pods(namespace, 2, f"app={name}")  # the old one stays until the new one is ready
    images = {tuple(each["image"].partition(":")[0] for each in pod["spec"]["containers"]) for pod in pods}
    assert images == {("worker",), ("worker", "localhost/kvwatch")}
    assert {pod["status"]["qosClass"] for pod in pods} == {"Guaranteed"}
