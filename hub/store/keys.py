"""An object's identity as one indexed string."""

from fleet_api.identity import Identity


def key_of(identity: Identity) -> str:
    return "/".join(identity)


def identity_of(key: str) -> Identity:
    return Identity(*key.split("/", 3))
