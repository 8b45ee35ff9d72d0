"""Downloads, requests to services, and the one back-off that services and models share."""
