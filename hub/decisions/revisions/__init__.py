"""What a revision contains, what one member gets of it after overrides, and how two of them differ."""
