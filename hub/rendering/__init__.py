"""Pure decisions: what one member gets from a revision."""
