from hypothesis import given
from hypothesis import strategies as st

from hub.decisions.rollout.removals import MemberObjects, by_member, decide, retained
from hub.decisions.status.removals import RemovalState

KEYS = st.frozensets(st.sampled_from([*(f"/ConfigMap/shop/{name}" for name in "abcdefg"), "apps/StatefulSet/shop/db"]))
MEMBERS = ("east", "west", "north")
STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("want"), st.sampled_from(MEMBERS), KEYS),
        st.tuples(st.just("give"), st.sampled_from(MEMBERS), st.none()),
        st.just(("confirm", None, None)),
    ),
    max_size=25,
)


@given(st.sampled_from(["Large", "Always"]), KEYS, STEPS)
def test_no_object_goes_unconfirmed_once_it_was_held(setting, first, steps):
    in_revision, wanted, placed = (dict.fromkeys(MEMBERS, first) for _ in range(3))
    state, guarded = RemovalState(), set()
    for action, member, keys in steps:
        if action == "want":
            wanted[member] = keys
        elif action == "confirm":
            guarded -= {(name, key) for name, held in by_member(state.held).items() for key in held}
            state = RemovalState(confirmed=state.confirmed + state.held)
        fleet = [MemberObjects(name, placed[name], wanted[name], len(placed[name])) for name in MEMBERS]
        state = decide(setting, fleet, state)
        held, confirmed = by_member(state.held), by_member(state.confirmed)
        guarded = {(name, key) for name, key in guarded if key not in wanted[name]}
        guarded |= {(name, key) for name, keys in held.items() for key in keys}
        if action == "give":
            in_revision[member] = wanted[member]
        for each in fleet:
            name = each.member
            placed[name] = in_revision[name] | retained(each, in_revision[name], held.get(name, set()), paused=False)
            lost = each.placed - placed[name]
            assert not lost & wanted[name]
            assert not {(name, key) for key in lost} & guarded
            assert held.get(name, set()) <= each.placed - wanted[name]
            if setting == "Always":
                assert lost <= confirmed.get(name, set())
