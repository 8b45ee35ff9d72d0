"""Downloads, requests to services, and the retries that they share with models."""
