"""Sending notifications: messages to chat channels, and events to the webhook."""
