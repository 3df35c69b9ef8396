"""Argo CD's hook annotations on a real member."""

from tests.member_agent import objects as o
from tests.member_agent.test_steps import annotated, changes  # noqa: F401


def argo(manifest, events, **more):
    named = {"hook": events, **{key.replace("_", "-"): value for key, value in more.items()}}
    return annotated(manifest, {f"argocd.argoproj.io/{key}": value for key, value in named.items()})


def test_sync_hooks_run_around_each_revision_by_wave_and_skip_is_skipped(placement, ns, changes):  # noqa: F811
    hooks = [
        argo(o.job(ns, "migrate"), "PreSync"),
        argo(o.config_map(ns, "z-first"), "PreSync", sync_wave="-1", hook_delete_policy="HookSucceeded"),
        argo(o.config_map(ns, "announce"), "PostSync"),
        argo(o.config_map(ns, "skipped"), "Skip"),
    ]
    result = placement.apply(o.config_map(ns, v="1"), *hooks)
    assert changes() == ["+z-first", "+migrate", "-z-first", "+settings", "+announce"]
    assert any("skipped" in note and "left out" in note for note in result.notes)

    placement.apply(o.config_map(ns, v="2"), *hooks)

    assert changes() == ["+z-first", "-migrate", "+migrate", "-z-first", "~settings", "-announce", "+announce"]
