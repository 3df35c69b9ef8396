"""Pure decisions: which members a placement goes to."""
