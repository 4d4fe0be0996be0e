"""One module a page. Each function takes a Visit and runs on a thread, so it may wait for the store."""
