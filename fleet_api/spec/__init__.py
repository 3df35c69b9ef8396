"""What a user writes: the Placement. Names and defaults follow KubeFleet's v1beta1."""
