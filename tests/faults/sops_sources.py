"""A placement's folder in which SOPS encrypts a marker on each way into an object that is no Secret."""

import json

from tests.support.hub import config_map

CHART = """
apiVersion: v1
kind: ConfigMap
metadata: {name: templated}
data:
  public: {{ .Values.public }}
  plain: {{ .Values.token }}
  encoded: {{ print "user:" .Values.token | b64enc }}
  embedded: https://user:{{ .Values.token }}@db
  reworked: {{ .Values.token | replace "-" "" | trunc 12 }}
  {{ .Values.key }}: a key
  {{- with lookup "v1" "Secret" .Release.Namespace "looked-up" }}
  looked-up: {{ .data.key | b64dec }}
  {{- end }}
"""


def sops_sources(age, ns, value, *, refused):
    """Returns the files, and the spec's sources and overrides. `value(place)` gives a marker.

    With `refused`, the member refuses one of the objects, and quotes its value.
    """

    def manifest(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": ns}, **fields}

    container = {"name": "app", "image": f"registry.invalid/{value('image')}"}
    container |= {"env": [{"name": "TOKEN", "value": value("env")}], "args": [f"--token={value('argument')}"]}
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    workload = manifest(
        "apps/v1", "Deployment", "web", spec={"selector": {"matchLabels": {"app": "web"}}, "template": pod}
    )
    account = manifest("v1", "ServiceAccount", "web")
    account["metadata"] |= {"annotations": {"role": value("annotation")}, "labels": {"team": value("label")}}
    role = manifest("rbac.authorization.k8s.io/v1", "Role", "web", rules=[])
    role["rules"].append({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": [value("list")]})
    settings = config_map("settings", f"{'long text ' * 50}{value('long-text')}{' and more' * 50}", ns)
    settings["data"] |= {"short": value("config-map"), "public": "a-public-setting"}
    generator = {"name": "generated", "namespace": ns, "envs": ["app.env"], "files": ["app.ini", "blob"]}
    files = {
        "manifests/settings.yaml": age.encrypt(settings, "yaml", "--encrypted-regex=^(value|short)$"),
        "manifests/web.yaml": age.encrypt(workload, "yaml", "--encrypted-regex=^(image|value|args)$"),
        "manifests/account.json": age.encrypt(account, "json"),
        "manifests/role.yaml": age.encrypt(role),
        "k/kustomization.yaml": json.dumps({"configMapGenerator": [generator]}),
        "k/app.env": age.encrypt(f"TOKEN={value('dotenv')}\n", "dotenv"),
        "k/app.ini": age.encrypt(f"[db]\npassword = {value('ini')}\n", "ini"),
        "k/blob": age.encrypt(f"first line\n{value('binary')}\n", "binary"),
        "chart/Chart.yaml": "{apiVersion: v2, name: templated, version: 1.0.0}",
        "chart/templates/map.yaml": CHART,
        "values.yaml": age.encrypt({"token": value("values"), "key": value("values-key")}),
    }
    if refused:
        service = manifest("v1", "Service", "refused", spec={"type": value("refused"), "ports": [{"port": 80}]})
        files["manifests/refused.yaml"] = age.encrypt(service, "yaml", "--encrypted-regex=^type$")
    helm = {"chart": "chart", "releaseName": "templated", "namespace": ns, "valuesFiles": ["values.yaml"]}
    sources = [{"files": "manifests"}, {"kustomize": "k"}, {"helm": helm | {"values": {"public": "a-public-value"}}}]
    rule = {"mergePatch": {"data": {"overridden": value("override")}}}
    return files, sources, [{"resourceSelectors": [{"kind": "ConfigMap", "name": "settings"}], "overrideRules": [rule]}]
