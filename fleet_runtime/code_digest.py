"""Telling one build of fleethub from another. Its version does not, in a checkout that is edited or pulled."""

import hashlib
import os
import sys
from functools import cache
from importlib.metadata import version

import pydantic

_PACKAGES_FOLDER = os.path.dirname(os.path.dirname(__file__))
_DISTRIBUTIONS = ("fleethub", "pyyaml")


@cache
def code_digest(*packages: str) -> str:
    """A digest of the source of these packages of ours, and of the versions of what parses manifests for them."""
    digest = hashlib.sha256(repr([sys.version, pydantic.VERSION, *map(version, _DISTRIBUTIONS)]).encode())
    for package in packages:
        for folder, subfolders, names in os.walk(os.path.join(_PACKAGES_FOLDER, package)):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for name in sorted(each for each in names if each.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.readall())
    return digest.hexdigest()
