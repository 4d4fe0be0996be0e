"""How access is adopted and reviewed: the lock, the readiness check, drafts of grants and replays."""
