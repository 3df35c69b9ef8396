import contextlib
from types import SimpleNamespace

from fleet_api.models.troubleshooting import ContainerLog
from fleet_cli.commands import troubleshooting


def test_following_a_log_with_no_lines_yet_says_that_it_is_following(monkeypatch):
    """The hub records a read that has no `after` every time, which would be an event each second."""
    asked = []

    def logs(name, id, after=None, **options):
        asked.append(list(after or ()))
        return SimpleNamespace(logs=[ContainerLog(pod="web-1", container="main")], notes=[])

    client = SimpleNamespace(logs=logs)
    monkeypatch.setattr(troubleshooting, "connect", lambda: contextlib.nullcontext(client))
    monkeypatch.setattr(troubleshooting, "find_resource", lambda *_: SimpleNamespace(id=1))
    monkeypatch.setattr(troubleshooting, "poll", lambda ask, **_: map(ask, [client]))
    troubleshooting.logs("shop", "Deployment/web", follow=True)
    assert asked == [[], ["web-1/main"]]
