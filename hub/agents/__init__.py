"""The routes that agents call: what they ask for, what they report, and how their calls share transactions."""
