"""Gets one reply from a list of routes: fallback, retries, admission and one attempt."""
