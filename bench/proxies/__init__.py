"""Model gateways under load: an instant provider, the contenders in front of it, and the callers."""
