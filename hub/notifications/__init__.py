"""Telling people of failures in a chat: the channels, and what each has yet to hear."""
