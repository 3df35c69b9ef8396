"""Messages to a stand-in for a chat's incoming webhook, on loopback."""

from fleet_api.models.channels import ChannelRequest
from hub.features.notifications.messages import CLEAR_AFTER_SECONDS
from tests.support.endpoint import Endpoint
from tests.support.hub import Hub, config_map


def test_a_channel_hears_once_of_each_cause_in_its_placements_and_again_when_that_clears(database_url):
    with Hub(database_url) as hub, Endpoint() as chat:
        agents = [hub.add_member(f"m{number}") for number in range(3)]
        routes = {"by-name": {"placements": ["sh*"]}, "by-label": {"selector": {"matchLabels": {"team": "web"}}}}
        for name, route in routes.items():
            hub.client.add_channel(ChannelRequest(name=name, url=f"{chat.url}/{name}/token", **route))
        hub.apply("shop", [config_map("a")])
        hub.apply("blog", [config_map("b")], {"labels": {"team": "web"}})
        hub.converge()

        def heard(seconds=10):
            hub.pass_time(seconds)
            del chat.calls[:], chat.paths[:]
            hub.run_due("notification")
            return [(path.split("/")[1], call["text"]) for path, call in zip(chat.paths, chat.calls, strict=True)]

        assert heard() == []
        for agent in agents[:2]:
            agent.report("shop", failing={"a": "Forbidden"}, cause="<!channel>")
        chat.answer = lambda call: (500, "")
        assert len(heard()) == 1
        assert [each.error for each in hub.client.channels()] == [None, "it answered 500"]
        chat.answer = lambda call: "ok"
        [(channel, text)], [group] = heard(), hub.client.failures()
        assert channel == "by-name" and "*Forbidden in shop*" in text and "2 members" in text
        assert f"<http://hub.test/failures?group={group.id}|" in text and "&lt;!channel&gt;" in text

        agents[2].report("shop", failing={"a": "Forbidden"}, cause="<!channel>")
        agents[2].report("blog", failing={"b": "Forbidden"}, cause="<!channel>")
        [(channel, text)] = heard()
        assert channel == "by-label" and "shop" not in text

        for agent in agents:
            agent.report("shop")
        assert heard() == []
        assert heard(CLEAR_AFTER_SECONDS) == [("by-name", "*Cleared:* Forbidden in shop")]
        assert heard() == []

        hub.apply("shop", [config_map("a", "2")])
        hub.client.rollback("shop")
        [(_, text)] = heard()
        assert "shop was rolled back" in text and "<http://hub.test/placements/shop|" in text
        assert "token" not in str(list(hub.client.channels()))


def test_a_failure_that_only_left_the_channel_is_not_called_cleared(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub, Endpoint() as chat:
        agent = hub.add_member("east")
        hub.client.add_channel(ChannelRequest(name="web", url=chat.url, selector={"matchLabels": {"team": "web"}}))
        for team in ("web", "other", "other"):
            hub.apply("shop", [config_map("a")], {"labels": {"team": team}})
            agent.report("shop", failing={"a": "Forbidden"})
            hub.run_due("notification")
            hub.pass_time(CLEAR_AFTER_SECONDS + 1)
        assert [call["text"].split("\n")[0] for call in chat.calls] == ["*Forbidden in shop*"]


def test_a_channel_is_left_alone_for_as_long_as_its_retry_after_says(tmp_path):
    with Hub(f"sqlite:///{tmp_path / 'hub.db'}") as hub, Endpoint() as chat:
        agent = hub.add_member("east")
        hub.client.add_channel(ChannelRequest(name="web", url=chat.url))
        hub.apply("shop", [config_map("a")])
        agent.report("shop", failing={"a": "Forbidden"})
        chat.answer, chat.reply_headers = lambda call: (429, "rate_limited"), {"Retry-After": "600"}
        for seconds, calls in [(0, 1), (500, 1), (101, 2)]:
            hub.pass_time(seconds)
            hub.run_due("notification")
            assert len(chat.calls) == calls
