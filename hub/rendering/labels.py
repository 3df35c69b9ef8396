"""What overrides make of a member's labels, found without rendering anything."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from fleet_api.base import Manifest
from fleet_api.spec.overrides import Override
from fleet_api.spec.selectors import selects
from hub.rendering.variables import label_keys


class LabelReader:
    """For one revision. `manifests` are those, by key, that an override may select."""

    def __init__(self, overrides: Sequence[Override], manifests: Mapping[str, Manifest]) -> None:
        self._rules = []
        for override in overrides:
            keys = frozenset(key for key, each in manifests.items() if selects(override.resource_selectors, each))
            for rule in override.override_rules if keys else ():
                self._rules.append((rule, keys, label_keys(rule.model_dump_json())))

    def inputs(self, labels: Mapping[str, str]) -> str:
        """The rules that apply, and the values that they read. Labels that agree on this render alike."""
        return json.dumps(
            [[labels.get(key) for key in read] if rule.applies_to(labels) else None for rule, _, read in self._rules]
        )

    def withheld(self, labels: Mapping[str, str]) -> frozenset[str]:
        """The keys of the objects that Delete rules keep from such a member."""
        deleting = (keys for rule, keys, _ in self._rules if rule.override_type == "Delete" and rule.applies_to(labels))
        return frozenset[str]().union(*deleting)
