"""Registers the compose fleet's members, each given as "NAME LABEL=VALUE...", and leaves each a join token."""

import sys
from pathlib import Path

from fleet_api.client import Client
from fleet_api.context import write_private
from fleet_api.models.members import MemberRequest

_JOIN_TOKEN_SECONDS = 3600

with Client("http://hub:8080", Path("/secrets/admin-token").read_text().strip()) as hub:
    known = {member.name for member in hub.members()}
    for name, *pairs in map(str.split, sys.argv[1:]):
        if name in known:
            # An agent that still has its own token ignores this one. One that has lost its volume joins again.
            member = hub.new_member_token(name, join_token_seconds=_JOIN_TOKEN_SECONDS)
        else:
            labels = dict(pair.split("=") for pair in pairs)
            member = hub.add_member(MemberRequest(name=name, labels=labels, join_token_seconds=_JOIN_TOKEN_SECONDS))
        write_private(Path("/data") / name, member.token)
        print(f"{name} is registered")
