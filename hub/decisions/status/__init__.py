"""Status, derived from what is stored. Replies, lists, pages, `--wait` and the rollout all get it from here."""
