"""Prints a ConfigMap of about 900 KB, which `kubectl apply` refuses: its copy must fit in a 256 KiB annotation."""

import json


def dashboard(number: int) -> str:
    panels = [
        {"title": f"Latency of route {route}", "type": "timeseries", "expr": f'latency_seconds{{route="/r/{route}"}}'}
        for route in range(191)
    ]
    return json.dumps({"title": f"Storefront {number}", "panels": panels})


data = {f"storefront-{number}.json": dashboard(number) for number in range(40)}
print(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "dashboards"}, "data": data}))
