"""Templates for small charts."""


def config_map(name, value="1"):
    return f"\n---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: |-\n    {value}\n"


def secret(name, value):
    return config_map(name, value).replace("ConfigMap", "Secret").replace("\ndata:", "\nstringData:")
