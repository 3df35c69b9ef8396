"""Pure decisions: which members take a revision next."""
