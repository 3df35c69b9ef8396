#!/bin/sh
# The tour that `make demo` gives. It needs fleethub and python on PATH, and leaves the fleet running.
set -eu
cd "$(dirname "$0")/../.."

# The demo belongs on the local fleet, whichever hub this shell is set up for.
unset FLEETHUB_URL FLEETHUB_TOKEN

step() { printf '\n== %s\n' "$1"; }
show() { printf '\n$ %s\n' "$*"; "$@"; }

step "Start a hub and two members"
echo
addresses=$(fleethub up)
show fleethub member list

step "Place a shop, with a 900 KB ConfigMap that is too big for kubectl apply"
python examples/demo/dashboards.py | show fleethub apply -f examples/demo/shop -f - --wait available
show fleethub status shop

step "Place a Helm chart, with values that differ by member"
show fleethub apply -f examples/helm/placement.yaml --wait available
show fleethub render greeter --member member-1 --values
show fleethub render greeter --member member-2 --values

step "Place something that the members refuse"
show fleethub apply reports -f examples/demo/reports.yaml --wait applied || [ $? = 1 ]
show fleethub failures

step "The fleet is still running. Open the console to see the placements"
printf '%s\n\nTo use the fleethub command in this shell: . .venv/bin/activate\n' "$addresses"
