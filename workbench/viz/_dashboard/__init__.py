"""The dashboard: live curves of training runs."""
