"""Whatever the windows, freezes, zones, relabels and restarts, no member changes while closed or waits while open.

It runs the whole hub on SQLite, with simulated agents and a simulated clock. Nothing is planned unless the hub's own
queue or timers ask for it. The test keeps its own record, and reads the wall clock in its own way.
FLEETHUB_CALENDARS=25 runs more seeds.
"""

import contextlib
import os
import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from fleet_api.models.gates import FreezeRequest
from fleet_api.models.members import MemberPatch
from hub.store import blobs, schema
from tests.support.hub import Hub, config_map

pytestmark = pytest.mark.slow

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
# Each is shortly before one of those zones changes its clocks.
STARTS = [datetime(2040, *day, 0, 0, 20, tzinfo=UTC) for day in ((3, 9), (3, 23), (10, 5), (10, 26), (11, 2))]
PATCH = {"mergePatch": {"data": {"flavour": "${MEMBER-CLUSTER-LABEL-KEY-flavour}"}}}
LABELS = {
    "env": ["canary", "prod"],
    "flavour": ["a", "b"],
    "tz": [*(zone.replace("/", ".") for zone in ZONES), "Nowhere"],
}


def is_inside(window, labels, now):
    zone = window.get("timeZone") or labels["tz"].replace(".", "/")
    if zone not in ZONES:
        return False
    wall = now.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    for day in (wall.date(), wall.date() - timedelta(1)):
        start, end = (datetime.fromisoformat(f"{day}T{window[edge]}") for edge in ("start", "end"))
        if DAYS[day.weekday()] in window["days"] and start <= wall < end + timedelta(end <= start):
            return True
    return False


class History:
    def __init__(self, url, seed, exits):
        self.url, self.random, self.exits, self.seen = url, random.Random(seed), exits, Counter()
        self.now, self.members, self.freezes, self.version, self.hub = self.random.choice(STARTS), {}, {}, 0, None
        self.restart()
        for _ in range(3):
            self.join()
        self.submit()

    def restart(self):
        before = self.hub
        self.exits.close()
        self.hub = self.exits.enter_context(Hub(self.url, keys=before and before.keys))
        self.hub.agents = before.agents if before else {}
        for agent in self.hub.agents.values():
            agent.hub = self.hub
        self.set_clock()

    def set_clock(self):
        self.hub._ahead = self.now.timestamp() - time.time()

    def window(self):
        pick = self.random
        start, end = (f"{pick.choice([0, 1, 2, 3, 9, 15, 22, 23]):02}:{pick.choice(['00', '30'])}" for _ in range(2))
        zone = pick.choice([{"timeZoneLabel": "tz"}, {"timeZone": pick.choice(ZONES)}])
        return {"days": pick.sample(DAYS, pick.randint(3, 7)), "start": start, "end": end, **zone}

    def submit(self):
        self.version += 1
        self.windows = {key: [self.window() for _ in range(self.random.randint(0, 2))] for key in ("", *LABELS["env"])}
        self.staged = self.random.random() < 0.5
        stages = [
            {"name": env, "labelSelector": {"matchLabels": {"env": env}}, "windows": self.windows[env]}
            for env in (LABELS["env"] if self.staged else ())
        ]
        strategy = {"stages": stages, "windows": self.windows[""], "rollingUpdate": {"maxUnavailable": "100%"}}
        spec = {
            "overrides": [{"resourceSelectors": [{"kind": "ConfigMap"}], "overrideRules": [PATCH]}],
            "strategy": strategy | {"progressDeadlineSeconds": 10, "onFailure": "Rollback"},
        }
        self.hub.apply("shop", [config_map(f"a{self.version % 2}", str(self.version))], spec)

    def join(self):
        if len(self.members) < 5:
            labels = {key: self.random.choice(values) for key, values in LABELS.items()}
            self.members[name := f"m{len(self.members)}"] = labels
            self.hub.add_member(name, labels)

    def relabel(self):
        name, key = self.random.choice([*self.members]), self.random.choice([*LABELS, "flavour"])
        self.members[name][key] = self.random.choice(LABELS[key])
        self.hub.client.update_member(name, MemberPatch(labels=self.members[name]))

    def freeze_or_lift(self):
        self.freezes = {name: each for name, each in self.freezes.items() if not each[1] or each[1] > self.now}
        if self.freezes and self.random.random() < 0.7:
            self.hub.client.remove_freeze(self.freezes.popitem()[0])
            return
        labels = self.random.choice([{}, {"env": "prod"}, {"flavour": "a"}])
        until = self.random.choice([None, *(self.now + timedelta(hours=n, seconds=-20) for n in (1, 7))])
        self.freezes[name := f"f{self.random.getrandbits(32)}"] = labels, until
        self.hub.client.add_freeze(
            FreezeRequest(name=name, reason="A test", selector={"matchLabels": labels}, until=until)
        )

    def pass_time(self):
        self.now += timedelta(minutes=self.random.choice([15, 30, 60, 180, 420, 900]))
        self.set_clock()
        for agent in self.hub.agents.values():
            agent.sync()
        self.hub.sweep()

    def is_open(self, name):
        labels = self.members[name]
        if any(
            wanted.items() <= labels.items() and (not until or self.now < until)
            for wanted, until in self.freezes.values()
        ):
            return False
        windows = (self.staged and self.windows[labels["env"]]) or self.windows[""]
        return not windows or any(is_inside(each, labels, self.now) for each in windows)

    def contents(self):
        names = {row.id: row.name for row in self.hub.rows(schema.MemberRow)}
        rows = self.hub.rows(schema.ResourceRow)
        manifests = self.hub.database.read(blobs.load_manifests, [row.desired for row in rows])
        return {
            name: [manifests[row.desired]["data"] for row in rows if row.member_id == id] for id, name in names.items()
        }

    def check(self, before):
        self.set_clock()
        self.hub.converge()
        after, status = self.contents(), self.hub.status("shop")
        wanted = {
            name: [{"value": str(self.version), "flavour": labels["flavour"]}] for name, labels in self.members.items()
        }
        behind = {name for name in self.members if after[name] != wanted[name]}
        canary_behind = self.staged and any(self.members[name]["env"] == "canary" for name in behind)
        for name in self.members:
            if not self.is_open(name):
                assert after[name] == before.get(name, []), f"{name} changed while closed, at {self.now}"
            elif not (canary_behind and self.members[name]["env"] == "prod"):
                assert name not in behind, f"{name} waits while open, at {self.now}: {status.message}"
            self.seen["given"] += after[name] != before.get(name, [])
        held = {name for name in behind if not self.is_open(name)}
        assert {name for hold in status.rollout.holds for name in hold.members} == held
        assert status.revision == self.version, "no deadline ran out"
        self.seen["held"] += len(held)
        return after


def test_no_member_gets_new_content_while_closed_and_none_waits_while_open(tmp_path):
    seen = Counter()
    for seed in range(int(os.environ.get("FLEETHUB_CALENDARS", 2))):
        with contextlib.ExitStack() as exits:
            history = History(f"sqlite:///{tmp_path / f'{seed}.db'}", seed, exits)
            contents = history.check({})
            weights = {"pass_time": 16, "relabel": 8, "submit": 5, "freeze_or_lift": 5, "join": 1, "restart": 1}
            for step in history.random.choices([*weights], weights.values(), k=50):
                getattr(history, step)()
                contents = history.check(contents)
                seen[step] += 1
            seen += history.seen
    assert seen["given"] > 20 and seen["held"] > 20 and seen["restart"], seen
